"""Lists the disk buffers and their state, for `logmq buffer`, `status` and the log at start."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pipeline.common.hints import hint
from pipeline.common.sqlite import DamagedError
from pipeline.errors import LogmqError
from pipeline.sinks.buffer.disk import SUFFIX, DiskBuffer, sink_of
from pipeline.sinks.interface import SinkSettings


class BufferInfo(Struct):
    sink: str
    state: Literal["ok", "orphaned", "damaged", "unreadable"]
    events: int | None
    bytes: int
    path: str

    def warning(self) -> str | None:
        if self.state == "damaged":
            return f"the buffer {self.path} was damaged, and is kept; see the runbook"
        if self.state == "orphaned" and self.events:
            return (
                f"the buffer {self.path} holds {self.events:,} events, but no sink {self.sink} has "
                f'buffer = "disk"; restore the sink, or use `{hint("buffer export", self.sink)}`'
            )
        return None


def survey_buffers(folder: Path, sinks: Sequence[SinkSettings]) -> list[BufferInfo]:
    in_use = {sink.name for sink in sinks if sink.buffer == "disk"}
    found = []
    for path in sorted(folder.glob(f"*{SUFFIX}*")):
        if path.name.endswith(("-wal", "-shm", "-journal")):
            continue
        files = [file for file in (path, Path(f"{path}-wal")) if file.exists()]
        size = sum(file.stat().st_size for file in files)
        events = None
        is_damaged = ".damaged-" in path.name.rpartition(SUFFIX)[2]
        try:
            with contextlib.closing(DiskBuffer(path, create=False)) as buffer:
                events = buffer.count() + buffer.count(spent=True)
        except LogmqError as error:  # On a full disk, even an undamaged buffer cannot be opened.
            is_damaged |= isinstance(error, DamagedError)
        info = BufferInfo(sink=sink_of(path), state="ok", events=events, bytes=size, path=str(path))
        if is_damaged:
            info.state = "damaged"
        elif info.sink not in in_use:
            info.state = "orphaned"
        elif events is None:
            info.state = "unreadable"
        found.append(info)
    return found
