"""The file sink, which appends events as NDJSON.

Events count as accepted once the file is synced. A pipe cannot be synced, so there a write is
enough.
"""

import contextlib
import errno
import fcntl
import os
import stat
import threading
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pipeline.common.files import end_without_zeros, has_inode, sync_folder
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
_EVENT_START = b'{"id":"'
_SCAN_BYTES = 64 * 1024
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
_STANDARD_STREAMS |= {f"{folder}/fd/{fd}": fd for folder in ("/dev", "/proc/self") for fd in (1, 2)}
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
        require(self.path, f"{where}.path: a file sink needs a path")
        require(
            self.concurrency in (None, 1),
            f"{where}.concurrency: a file has one writer, so it can only be 1",
        )

    def warnings(self) -> list[str]:
        """Warns of a path that cannot be written.

        Such a path is not an error, since its folder may be mounted later and the writes are
        retried.
        """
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
    """Opens the file anew for each batch, so log rotation needs no signal and loses nothing."""

    def __init__(self, path: str, timeout: float) -> None:
        super().__init__(Send, 1, timeout)
        self._path = Path(path)
        # A pipe stays open, or its reader would see end-of-file after each batch.
        self._pipe: int | None = None
        # A write cannot be stopped at its timeout. This holds the events that were written but not
        # yet reported as accepted, so that their retry does not write them again.
        self._written = LateArrivals()
        self._lock = threading.Lock()
        if self._path.is_file() and not self._standard_stream():
            # An empty send repairs a line that a crash cut short, even if no event ever follows.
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
            cause = (
                "no process is reading from this pipe"
                if error.errno == errno.ENXIO
                else error.strerror
            )
            return Result(Outcome.FAILED, f"{self._path}: {cause or error}")
        if size < len(lines):
            del events[lines.count(b"\n", 0, size) :]
        with self._lock:
            self._written.add([event.id for event in events], send.deadline)
        return _WRITTEN if size == len(lines) else TIMED_OUT

    def _write(self, lines: bytes, send: Send) -> int:
        """Returns how many bytes were written. That is less than all only after a timeout."""
        if not (fd := self._standard_stream() or self._open_pipe()):
            append_lines(self._path, lines)
            return len(lines)
        size = SharedOutput(fd).write(lines, lambda: send.is_aborted)
        if stat.S_ISREG(os.fstat(fd).st_mode):
            os.fdatasync(fd)
        return size

    def _standard_stream(self) -> int | None:
        """Returns 1 or 2 if the path leads to this process's stdout or stderr, and otherwise None.

        The sink must then write to that descriptor. Opening the path again would fail if stdout is
        the journal's socket, and would overwrite log lines if stdout is a file.
        """
        for fd in (1, 2):
            with contextlib.suppress(OSError):
                if os.path.samestat(self._path.stat(), os.fstat(fd)):
                    return fd
        return _STANDARD_STREAMS.get(str(self._path))  # These work even without /proc.

    def _open_pipe(self) -> int | None:
        """Returns a descriptor if the path is a FIFO or a character device, and otherwise None."""
        if not (self._path.is_fifo() or self._path.is_char_device()):
            return None
        if self._pipe and not has_inode(self._path, os.fstat(self._pipe).st_ino):
            os.close(self._pipe)
            self._pipe = None
        if self._pipe is None:
            self._pipe = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        return self._pipe


def append_lines(path: Path, lines: bytes) -> None:
    """Appends the lines and syncs the file. If the write fails, its bytes are truncated away."""
    if os.geteuid() == 0:
        _create_as_folder_owner(path)
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Sinks and nodes may share a file.
        end = _repair_last_line(file)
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
            raise OSError("the file was removed during the write")
    if end == 0:
        sync_folder(path.resolve().parent)


def _create_as_folder_owner(path: Path) -> None:
    """Creates the file, if it is missing, with the same owner as its folder.

    Otherwise `sudo logmq sinks test` would leave a file of root's, which the service cannot write
    to.
    """
    with contextlib.suppress(OSError), path.open("xb") as file:
        folder = path.parent.stat()
        os.fchown(file.fileno(), folder.st_uid, folder.st_gid)


def _repair_last_line(file: BinaryIO) -> int:
    """Makes the file end in a whole line, and returns the file's size.

    An event that a crash cut short is removed. It was never acked, so it will be sent again.
    """
    size = file.seek(0, os.SEEK_END)
    if size and os.pread(file.fileno(), 1, size - 1) == b"\0":
        size = file.truncate(end_without_zeros(file.fileno()))
    if size == 0 or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return size
    start = size
    while start > 0:
        step = min(start, _SCAN_BYTES)
        newline = os.pread(file.fileno(), step, start - step).rfind(b"\n")
        start -= step - newline - 1
        if newline >= 0:
            break
    if _EVENT_START.startswith(os.pread(file.fileno(), len(_EVENT_START), start)):
        return file.truncate(start)
    return size + file.write(b"\n")  # The last line is not an event, so it is kept.
