import fcntl
import os

import pytest

from pipeline.common.threads import in_background
from pipeline.flow.work import Outcome, Result
from pipeline.sinks.file import FileSettings, append_lines
from pipeline.sinks.interface import TIMED_OUT
from tests.support.sending import sender
from tests.support.waiting import eventually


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


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_that_root_creates_belongs_to_the_folders_owner(tmp_path):
    (tmp_path / "old").touch()
    os.chown(tmp_path, 4321, 4321)
    for name in ("old", "new"):
        append_lines(tmp_path / name, b"line\n")
    assert [(tmp_path / name).stat().st_uid for name in ("old", "new")] == [0, 4321]


def test_a_full_disk_is_a_failed_send():
    result = sender(FileSettings("s", path="/dev/full"))()
    assert result == Result(Outcome.FAILED, "/dev/full: No space left on device")


def test_a_fifo_stays_open_and_is_a_failed_send_without_a_reader(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    send = sender(FileSettings("s", path=str(path)))
    assert send(b"1") == Result(Outcome.FAILED, f"{path}: no process is reading from this pipe")
    for _ in range(2):
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
            assert send(b"2", b"3").outcome is Outcome.ACCEPTED
            # The second read gives None (no data yet), and not b"" (end-of-file).
            assert (reader.read(99), reader.read(99)) == (b"2\n3\n", None)
        assert send(b"4").outcome is Outcome.FAILED


def test_a_write_that_cannot_end_times_out(tmp_path):
    with (tmp_path / "out").open("wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        send = sender(FileSettings("s", path=str(tmp_path / "new"), timeout=0.5))
        (tmp_path / "new").symlink_to("out")
        assert send(b"1") == TIMED_OUT


def test_a_write_that_ends_after_its_timeout_is_not_repeated(tmp_path):
    send = sender(FileSettings("s", path=str(tmp_path / "out"), timeout=1))
    with (tmp_path / "out").open("wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert send(b"1", b"2").outcome is not Outcome.ACCEPTED
    assert send(b"2", b"3", b"1").outcome is send(b"1").outcome is Outcome.ACCEPTED
    assert sorted((tmp_path / "out").read_bytes().split()) == [b"1", b"1", b"2", b"3"]


def test_a_batch_that_times_out_on_a_pipe_resumes_where_it_stopped(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    lines = [b"%d" % n * 30_000 for n in range(10)]
    with os.fdopen(os.open(path, os.O_RDWR), "rb") as reader:
        send = sender(FileSettings("s", path=str(path), timeout=1))
        assert send(*lines) == TIMED_OUT
        read = in_background(lambda: list(iter(reader.readline, b"end\n")))
        eventually(lambda: send(*lines, b"end").outcome is Outcome.ACCEPTED)
        assert b"".join(read.result(30)).split() == lines
