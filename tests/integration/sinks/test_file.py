import pytest

from pipeline.flow.work import Outcome, Result
from pipeline.sinks.file import FileSettings, append_lines
from tests.support.sending import sender


@pytest.mark.parametrize(
    ("before", "kept"),
    [
        (b'{"id":"a"}\n{"id":"b","to' + b"r" * 200_000, b'{"id":"a"}\n'),
        (b'{"i', b""),
        (b"a note with no line end", b"a note with no line end\n"),
    ],
    ids=["torn", "torn early", "foreign"],
)
def test_a_file_loses_a_torn_event_and_nothing_else(tmp_path, before, kept):
    (tmp_path / "out").write_bytes(before)
    append_lines(tmp_path / "out", b"next\n")
    assert (tmp_path / "out").read_bytes() == kept + b"next\n"


def test_a_full_disk_is_a_failed_send():
    result = sender(FileSettings("s", path="/dev/full"))()
    assert result == Result(Outcome.FAILED, "/dev/full: No space left on device")
