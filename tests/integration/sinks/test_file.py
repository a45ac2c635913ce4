import fcntl
import os
import socket
import subprocess
import sys

import pytest

from pipeline.flow.work import Outcome, Result
from pipeline.sinks.file import FileSettings, append_lines
from pipeline.sinks.interface import TIMED_OUT
from tests.support.sending import sender


@pytest.mark.parametrize(
    ("before", "kept"),
    [
        (b'{"id":"a"}\n{"id":"b","to' + b"r" * 200_000, b'{"id":"a"}\n'),
        (b'{"i', b""),
        (b'{"id":"a"}\n{"id":"b' + bytes(100_000), b'{"id":"a"}\n'),
        (b'{"id":"a"}\n' + bytes(9), b'{"id":"a"}\n'),
        (b"a note with no line end", b"a note with no line end\n"),
    ],
    ids=["torn", "torn early", "torn, then zeros", "zeros", "foreign"],
)
def test_a_file_loses_a_torn_event_and_nothing_else(tmp_path, before, kept):
    (tmp_path / "out").write_bytes(before)
    append_lines(tmp_path / "out", b"next\n")
    assert (tmp_path / "out").read_bytes() == kept + b"next\n"


def test_a_full_disk_is_a_failed_send():
    result = sender(FileSettings("s", path="/dev/full"))()
    assert result == Result(Outcome.FAILED, "/dev/full: No space left on device")


def test_a_fifo_stays_open_and_is_a_failed_send_without_a_reader(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    send = sender(FileSettings("s", path=str(path)))
    assert send(b"1") == Result(Outcome.FAILED, f"{path}: it has no reader")
    for _ in range(2):
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
            assert send(b"2", b"3").outcome is Outcome.ACCEPTED
            assert (reader.read(99), reader.read(99)) == (b"2\n3\n", None)  # None is not the end.
        assert send(b"4").outcome is Outcome.FAILED


def test_a_write_that_cannot_end_times_out(tmp_path):
    with (tmp_path / "out").open("wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        send = sender(FileSettings("s", path=str(tmp_path / "new"), timeout=0.5))
        (tmp_path / "new").symlink_to("out")
        assert send(b"1") == TIMED_OUT


WRITE_BETWEEN_LOG_LINES = """
import os
from pipeline.sinks.file import FileSettings
from tests.support.sending import sender
os.write(1, b"log\\n")
assert sender(FileSettings("s", path="/dev/stdout"))(b"a", b"b" * 5000).reply == "written"
os.write(1, b"log\\n")
"""


@pytest.mark.parametrize("kind", ["pipe", "socket", "file"])
def test_standard_output_of_any_kind(tmp_path, kind):
    if kind == "file":
        ends = [
            os.open(tmp_path / "out", flags | os.O_CREAT) for flags in (os.O_RDONLY, os.O_WRONLY)
        ]
    else:
        ends = os.pipe() if kind == "pipe" else [end.detach() for end in socket.socketpair()]
    with os.fdopen(ends[0], "rb") as reader:
        subprocess.run([sys.executable, "-c", WRITE_BETWEEN_LOG_LINES], stdout=ends[1], check=True)
        os.close(ends[1])
        assert reader.read().split() == [b"log", b"a", b"b" * 5000, b"log"]
