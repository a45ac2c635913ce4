"""The file sink: appends NDJSON, synced before it counts as accepted. A pipe is only written."""

import contextlib
import errno
import fcntl
import os
import stat
import threading
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pipeline.common.files import end_without_zeros, is_still, sync_folder
from pipeline.common.section import require
from pipeline.common.shared_output import SharedOutput
from pipeline.flow.work import Outcome, Result
from pipeline.sinks.arrivals import LateArrivals
from pipeline.sinks.interface import (
    TIMED_OUT,
    Advice,
    Sent,
    SinkSettings,
    Sizing,
    Transport,
    ndjson,
)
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
        self._pipe: int | None = None  # kept open, or its reader would see an end after each batch
        # A write goes on past its timeout. These are what was written and is yet to be accepted.
        self._written = LateArrivals()
        self._lock = threading.Lock()
        if self._path.is_file() and not self._own_descriptor():
            # Mends what a crash left, even if nothing follows.
            self._threads.start(partial(self._send, Send([], 0)))

    def collect(self, now: float) -> list[Sent]:
        sent = super().collect(now)
        with self._lock:
            self._written.remove(
                event.id for batch, result in sent if result is _WRITTEN for event in batch
            )
            self._written.expire(now)
        return sent

    def _send(self, send: Send) -> Result:
        with self._lock:
            events = [event for event in send.batch if event.id not in self._written]
        lines = ndjson(events)
        try:
            size = self._write(lines, send)
        except OSError as error:
            cause = "it has no reader" if error.errno == errno.ENXIO else error.strerror
            return Result(Outcome.FAILED, f"{self._path}: {cause or error}")
        if size < len(lines):
            del events[lines.count(b"\n", 0, size) :]
        with self._lock:
            self._written.add([event.id for event in events], send.deadline)
        return _WRITTEN if size == len(lines) else TIMED_OUT

    def _write(self, lines: bytes, send: Send) -> int:
        """Returns how many bytes it wrote, which is not all of them only after a timeout."""
        if not (fd := self._own_descriptor() or self._open_pipe()):
            append_lines(self._path, lines)
            return len(lines)
        size = SharedOutput(fd).write(lines, lambda: send.is_aborted)
        if stat.S_ISREG(os.fstat(fd).st_mode):
            os.fdatasync(fd)
        return size

    def _own_descriptor(self) -> int | None:
        """Stdout or stderr, if the path is that by any name. Opening it again would fail for the
        journal's socket, and would write over the log's lines in a file."""
        for fd in (1, 2):
            with contextlib.suppress(OSError):
                if os.path.samestat(self._path.stat(), os.fstat(fd)):
                    return fd
        return _OWN_DESCRIPTORS.get(str(self._path))  # These names work without /proc too.

    def _open_pipe(self) -> int | None:
        if not (self._path.is_fifo() or self._path.is_char_device()):
            return None
        if self._pipe and not is_still(self._path, os.fstat(self._pipe).st_ino):
            os.close(self._pipe)
            self._pipe = None
        if self._pipe is None:
            self._pipe = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        return self._pipe


def append_lines(path: Path, lines: bytes) -> None:
    if os.geteuid() == 0:
        _create_for_folders_owner(path)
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


def _create_for_folders_owner(path: Path) -> None:
    """The service could not write to a file that `sudo logmq sinks test` left as root's."""
    with contextlib.suppress(OSError), path.open("xb") as file:
        folder = path.parent.stat()
        os.fchown(file.fileno(), folder.st_uid, folder.st_gid)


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
