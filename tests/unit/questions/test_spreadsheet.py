import csv
import io
import json

from pipeline.entry.fields import reply_of
from pipeline.questions import spreadsheet
from pipeline.store.interface import Row


def written(cells):
    spreadsheet.write(out := io.StringIO(newline=""), ["a"], [cells])
    assert out.getvalue().startswith("\ufeffa\r\n")
    (_, row) = csv.reader(io.StringIO(out.getvalue(), newline=""))
    return row


def test_no_cell_starts_a_formula():
    cells = ["=1+1", "+A1", "-1+1", "-1\n", "@A1", " =1", "\uff1d1", "\t=1", "\r=1", "\u200b=1"]
    assert written(cells) == [f"'{cell}" for cell in cells]


def test_other_text_and_plain_numbers_stay_as_they_are():
    cells = [
        "-1",
        "+1.5",
        "-1e-3",
        "東\u3000京",
        "a\xa0b",
        "👩\u200d💻",
        'a;=1,"\r\n\tb',
        "",
        "\\n",
    ]
    assert written([*cells, 7]) == [*cells, "7"]
    assert written(["\x1b[2J\0"]) == [r"\x1b[2J\x00"]


def test_a_reply_is_cut_and_not_otherwise_changed():
    def cell(body):
        attempt = json.dumps({"response_data": {"body": body}}).encode()
        return spreadsheet.attempt_cells(Row(1, 0, "", "", "", "", True, b"{}", attempt))[-1]

    assert cell("a\xa0b\n") == "a\xa0b\n" and cell("\u3000" * 400) == "\u3000" * 332 + "..."


def test_a_reply_is_the_body_or_else_all_of_the_response():
    responses = [rb'{"body": "cut \ud83d"}', b'{"body": {"a": 1}}', b'{"error": "dns"}', b"null"]
    replies = [reply_of(b'{"response_data": %b}' % response) for response in responses]
    assert replies == ["cut \ufffd", '{"a": 1}', '{"error": "dns"}', ""]
