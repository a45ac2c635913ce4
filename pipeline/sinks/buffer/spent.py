"""What the collector asks of a disk buffer, about events that have run out of tries."""

import contextlib
from pathlib import Path

from msgspec import Struct

from pipeline.sinks.buffer.disk import DiskBuffer, buffer_path
from pipeline.sinks.buffer.rows import Stored

_PAGE = 100


class Spent(Struct):
    rows: list[Stored]


class ReadSpent(Struct):
    sink: str

    def run(self, folder: Path) -> Spent:
        path = buffer_path(folder, self.sink)
        if not path.exists():  # The buffer is being replaced, and will be reported again.
            return Spent([])
        with contextlib.closing(DiskBuffer(path, create=True)) as buffer:
            return Spent(buffer.spent(_PAGE))


class Deleted(Struct):
    pass


class DeleteSpent(Struct):
    sink: str
    rows: list[Stored]

    def run(self, folder: Path) -> Deleted:
        path = buffer_path(folder, self.sink)
        if path.exists():
            with contextlib.closing(DiskBuffer(path, create=True)) as buffer:
                # The file may have been replaced since it was read, and its ids with it.
                event_ids = {row.event_id for row in self.rows}
                rows = [row for row in buffer.spent(_PAGE) if row.event_id in event_ids]
                buffer.remove([row.id for row in rows if row.id])
        return Deleted()
