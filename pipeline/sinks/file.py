"""The file sink: appends NDJSON, synced before it counts as accepted. A pipe is only written."""

import contextlib
import errno
import fcntl
import os
import select
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pipeline.common.files import end_without_zeros, is_still, sync_folder
from pipeline.common.section import require
from pipeline.flow.work import Outcome, Result
from pipeline.sinks.interface import Advice, SinkSettings, Sizing, Transport, ndjson
from pipeline.sinks.threaded import Send, ThreadedTransport

_WRITTEN = Result(Outcome.ACCEPTED, "written")
_LINE_START = b'{"id":"'
_STEP = 64 * 1024
_OWN_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}
_OWN_DESCRIPTORS |= {f"{folder}/fd/{fd}": fd for folder in ("/dev", "/proc/self") for fd in (1, 2)}
_SIZING = Sizing(
    "file",
    rate=200,
    batch_lines=1000,
    serial=True,
    when_slow=Advice("batch_lines", "raise its batch_lines, or use a faster disk"),
)


class FileSettings(SinkSettings, frozen=True, tag="file"):
    PATHS = ("path",)

    path: str = ""

    def validate(self, where: str) -> None:
        super().validate(where)
        require(self.path, f"{where}.path: a file sink needs one")
        require(self.concurrency in (None, 1), f"{where}.concurrency: a file has one writer")

    def warnings(self) -> list[str]:
        """Not an error: a folder may be mounted later, and the writes are retried."""
        if os.access(f"{self.path}/.", os.F_OK):
            return [f"sink {self.name}: {self.path} is a folder, so its writes will fail"]
        if os.access(Path(self.path).parent, os.F_OK):
            return []
        problem = f"the folder of {self.path} does not exist, so its writes will fail"
        return [f"sink {self.name}: {problem}"]

    def sizing(self) -> Sizing:
        return _SIZING

    def open(self, requests: int) -> Transport:
        return FileTransport(self.path, self.timeout)


class FileTransport(ThreadedTransport[Send]):
    """Opens a file anew for each batch, so rotation needs no signal and loses nothing."""

    def __init__(self, path: str, timeout: float) -> None:
        super().__init__(Send, 1, timeout)
        self._path = Path(path)
        # Opening one of its own descriptors again fails for the journal's socket, and would write
        # over the log's lines in a file.
        self._own_fd = _OWN_DESCRIPTORS.get(path)
        self._pipe: int | None = None  # kept open, or its reader would see an end after each batch
        if self._path.is_file() and not self._own_fd:
            # Mends what a crash left, even if nothing follows.
            self._threads.start(partial(self._send, Send([], 0)))

    def _send(self, send: Send) -> Result:
        lines = ndjson(send.batch)
        try:
            if self._own_fd:
                _write_to_pipe(self._own_fd, lines)
            elif self._path.is_fifo() or self._path.is_char_device():
                self._write_unsynced(lines)
            else:
                append_lines(self._path, lines)
        except OSError as error:
            cause = "it has no reader" if error.errno == errno.ENXIO else error.strerror
            return Result(Outcome.FAILED, f"{self._path}: {cause or error}")
        return _WRITTEN

    def _write_unsynced(self, lines: bytes) -> None:
        if self._pipe and not is_still(self._path, os.fstat(self._pipe).st_ino):
            os.close(self._pipe)
            self._pipe = None
        if self._pipe is None:
            self._pipe = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        _write_to_pipe(self._pipe, lines)


def _write_to_pipe(fd: int, lines: bytes) -> None:
    """Whole lines at a time: up to PIPE_BUF, no other writer's can come between them."""
    start, poller = 0, select.poll()
    poller.register(fd, select.POLLOUT)
    while start < len(lines):
        end = max(lines.rfind(b"\n", start, start + select.PIPE_BUF), lines.index(b"\n", start)) + 1
        try:
            start += os.write(fd, memoryview(lines)[start:end])
        except BlockingIOError:
            poller.poll()


def append_lines(path: Path, lines: bytes) -> None:
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Sinks and nodes may share a file.
        end = _mend(file)
        try:
            rest = memoryview(lines)
            while rest:
                rest = rest[file.write(rest) :]
            os.fdatasync(file)
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(end)
            raise
        if not os.fstat(file.fileno()).st_nlink:
            raise OSError("it was removed during the write")
    if end == 0:
        sync_folder(path.resolve().parent)


def _mend(file: BinaryIO) -> int:
    """Cuts off a torn event, which was never acked, and returns the file's size."""
    size = file.seek(0, os.SEEK_END)
    if size and os.pread(file.fileno(), 1, size - 1) == b"\0":
        size = file.truncate(end_without_zeros(file.fileno()))
    if size == 0 or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return size
    start = size
    while start > 0:
        step = min(start, _STEP)
        newline = os.pread(file.fileno(), step, start - step).rfind(b"\n")
        start -= step - newline - 1
        if newline >= 0:
            break
    if _LINE_START.startswith(os.pread(file.fileno(), len(_LINE_START), start)):
        return file.truncate(start)
    return size + file.write(b"\n")  # Somebody else's text is kept.
