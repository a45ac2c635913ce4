"""The file sink: appends NDJSON, synced before it counts as accepted."""

import contextlib
import fcntl
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pipeline.common.section import require
from pipeline.common.threads import Threads
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import Advice, Sent, SinkSettings, Sizing, Transport, ndjson

_WRITTEN = Result(Outcome.ACCEPTED, "written")
_LINE_START = b'{"id":"'
_STEP = 64 * 1024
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
        if os.access(Path(self.path).parent, os.F_OK):
            return []
        problem = f"the folder of {self.path} does not exist, so its writes will fail"
        return [f"sink {self.name}: {problem}"]

    def sizing(self) -> Sizing:
        return _SIZING

    def open(self, requests: int) -> Transport:
        return FileTransport(self.path)


class FileTransport:
    """Opens the file anew for each batch, so rotation needs no signal and loses nothing."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._writer = Threads[Sent](1)  # A slow disk must not hold up the other sinks.
        self.start([[]], 0)  # Mends what a crash left, even if nothing follows.

    def fileno(self) -> int:
        return self._writer.fileno()

    def wake_at(self) -> float:
        return NEVER

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        for batch in batches:
            self._writer.start(partial(self._append, batch))

    def collect(self, now: float) -> list[Sent]:
        ended = [future.result() for future in self._writer.ended()]
        return [(batch, result) for batch, result in ended if batch]

    def _append(self, batch: list[Event]) -> Sent:
        try:
            append_lines(self._path, ndjson(batch))
        except OSError as error:
            return batch, Result(Outcome.FAILED, f"{self._path}: {error.strerror or error}")
        return batch, _WRITTEN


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
    if end == 0:  # A new file is not safe until its folder is.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _mend(file: BinaryIO) -> int:
    """Cuts off a torn event, which was never acked, and returns the file's size."""
    size = start = file.seek(0, os.SEEK_END)
    if size == 0 or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return size
    while start > 0:
        step = min(start, _STEP)
        newline = os.pread(file.fileno(), step, start - step).rfind(b"\n")
        start -= step - newline - 1
        if newline >= 0:
            break
    if _LINE_START.startswith(os.pread(file.fileno(), len(_LINE_START), start)):
        return file.truncate(start)
    return size + file.write(b"\n")  # Somebody else's text is kept.
