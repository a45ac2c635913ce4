import csv
import io

from pipeline.entry.fields import reply_of
from pipeline.questions import spreadsheet


def test_no_cell_starts_a_formula_and_each_row_is_one_line():
    cells = ["=1+1", "+1", "-1", "@A1", " =1", "\uff1d1", "\t=1", "\r=1", 'a;=1,"\n', "東京", 7]
    spreadsheet.write(out := io.StringIO(newline=""), ["a"], [cells])
    assert out.getvalue().startswith("\ufeffa\r\n") and out.getvalue().count("\n") == 2
    (_, row) = csv.reader(io.StringIO(out.getvalue()))
    assert row[:6] == [f"'{cell}" for cell in cells[:6]]
    assert row[6:] == [r"\t=1", r"\r=1", r'a;=1,"\n', "東京", "7"]


def test_a_reply_is_the_body_or_else_all_of_the_response():
    responses = [rb'{"body": "cut \ud83d"}', b'{"body": {"a": 1}}', b'{"error": "dns"}', b"null"]
    replies = [reply_of(b'{"response_data": %b}' % response) for response in responses]
    assert replies == ["cut \ufffd", '{"a": 1}', '{"error": "dns"}', ""]
