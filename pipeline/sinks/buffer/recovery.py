"""Moves the events of a damaged or removed buffer into a new one."""

import contextlib
import glob
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from pipeline.common.files import sync_folder
from pipeline.sinks.buffer.disk import DiskBuffer
from pipeline.sinks.buffer.pages import read_rows
from pipeline.sinks.buffer.rows import Stored

# A file keeps this suffix until all its events are moved, so that a restart resumes the recovery.
_UNREAD = ".unread"
_ROWS_PER_STEP = 200


def set_damaged_aside(path: Path) -> Path:
    """Renames a damaged buffer for recovery, and returns the path that it will have afterwards."""
    kept = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    _rename(path, Path(f"{kept}{_UNREAD}"))
    return kept


def copy_removed(disk: DiskBuffer) -> None:
    """Copies a removed buffer for recovery. The file stays readable for as long as it is open."""
    folder = disk.path.parent
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    disk.copy_to(Path(f"{disk.path}.removed-{time.time_ns()}{_UNREAD}"))
    sync_folder(folder)


class Recovery:
    """Moves the events of a sink's unread files in steps, so that sending goes on meanwhile."""

    def __init__(self, path: Path) -> None:
        self._files = sorted(path.parent.glob(f"{glob.escape(path.name)}.*[0-9]{_UNREAD}"))
        self._rows: Iterator[Stored] | None = None
        # These rows were read, and wait here for the next step if the new buffer refuses them.
        self._unwritten: list[Stored] = []
        self.moved = 0

    @property
    def is_done(self) -> bool:
        return not self._files

    def step(self, disk: DiskBuffer) -> list[Stored]:
        """Moves the next few rows into `disk`, and returns them."""
        file = self._files[0]
        self._rows = self._rows or read_rows(file)
        if not self._unwritten:
            self._unwritten = [replace(row, id=None) for row in islice(self._rows, _ROWS_PER_STEP)]
        if self._unwritten:
            disk.add(self._unwritten)
            added = self._unwritten
            self._unwritten = []
            self.moved += len(added)
            return added
        if file.stem.rpartition(".")[2].startswith("removed"):
            file.unlink()
        else:
            _rename(file, file.with_suffix(""))
        self._files = self._files[1:]
        self._rows = None
        return []


def _rename(path: Path, target: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{target}{suffix}")
