import io
import json

import pytest

from pipeline.entry.files import read_entries
from pipeline.errors import EntryError
from tests.support.entries import make, to_bytes

A = to_bytes(make("a"))
B = to_bytes(make("b"))


@pytest.mark.parametrize(
    "text",
    [
        A + b"\n" + B,
        b"\xef\xbb\xbf" + A + b"\r\n\r\n  \r\n" + B + b"\r\n",
        b"\n[" + A + b"," + B + b"]\n",
        b"\xef\xbb\xbf" + json.dumps([make("a"), make("b")], indent=4).encode(),
        "\n".join(json.dumps(make(name), indent=2) for name in "ab").encode(),
    ],
    ids=["plain", "windows", "array", "indented", "jq"],
)
def test_files_read_alike_however_they_were_saved(text):
    assert list(map(json.loads, read_entries(io.BytesIO(text), len(A) * 3))) == [
        make("a"),
        make("b"),
    ]


def test_one_indented_entry_is_a_file():
    text = json.dumps(make("a"), indent=1).encode()
    assert list(read_entries(io.BytesIO(text), 9999)) == [text]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (A + b"\n\n{}\n", "line 3: entry: object missing"),
        (b"[" + A + b",7]", "item 2: entry: expected"),
        (b"[" + A, "line 1: the JSON that starts"),
        (b'\n{\n "event": {},\n}', "line [34]: not JSON"),
        (A + b"\n" + b"x" * 5000, "line 2: the entry is larger"),
        (A.decode().encode("utf-16"), "line 1: the entry is not UTF-8"),
    ],
    ids=["line", "item", "array", "comma", "large", "utf-16"],
)
def test_the_error_for_a_bad_file_names_the_line_or_item(text, message):
    with pytest.raises(EntryError, match=message):
        list(read_entries(io.BytesIO(text), 1000))


def test_a_small_array_is_read_in_small_steps():
    class File(io.BytesIO):
        def read(self, size):
            assert size <= 2**20
            return super().read(size)

    assert list(read_entries(File(b"[\n%b\n]" % A), 9999)) == [A]
