"""Keeps ranked answers on disk, so that their later pages need not be computed again.

No index holds a ranking, so one page costs as much to compute as the whole ranking. A cursor has a
rank as well as a snapshot's name, so it still works if that snapshot has expired or is on another
node.
"""

import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import msgspec

from pipeline.common.groups import in_groups

# A position is the number of rows before it, and a snapshot's name or an empty string.
Position = tuple[int, str]

LIFETIME = 600.0
_MAX_SNAPSHOTS = 64
_MAX_BYTES = 256 * 2**20
_ROWS_PER_OFFSET = 256
_encode_lines = msgspec.json.Encoder().encode_lines


class _Snapshot:
    """Holds the rows from rank `first` on, one to a line, in an unnamed temporary file."""

    def __init__(self, folder: Path, first: int, rows: Iterable[object]) -> None:
        self.first = first
        self.size = 0
        self._offsets = []
        self.made_at = time.monotonic()
        self.continued_at = self.made_at if first else 0.0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        for group in in_groups(rows, _ROWS_PER_OFFSET):
            self._offsets.append(self.size)
            self.size += self._file.write(_encode_lines(group))
        self._file.flush()

    def read(self, rank: int, count: int) -> list[object] | None:
        group, skipped = divmod(rank - self.first, _ROWS_PER_OFFSET)
        if not 0 <= group < len(self._offsets):
            return None
        self.continued_at = time.monotonic()
        self._file.seek(self._offsets[group])
        return [msgspec.Raw(line[:-1]) for line in islice(self._file, skipped, skipped + count)]

    def close(self) -> None:
        self._file.close()


class Snapshots:
    """A thread-safe cache. A snapshot serves only the `question` that it was made for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._kept: dict[tuple[Hashable, str], _Snapshot] = {}

    def has(self, question: Hashable, position: Position) -> bool:
        return (question, position[1]) in self._kept

    def rows(
        self,
        question: Hashable,
        position: Position,
        limit: int,
        ranked: Callable[[], Iterable[object]],
    ) -> Iterator[tuple[Position, object]]:
        """Returns a page and one more row, each with the position that follows it."""
        rank, name = position
        with self._lock:
            kept = self._kept.get((question, name))
            rows = kept.read(rank, limit + 1) if kept else None
        if rows is None:
            remaining = islice(ranked(), rank, None)
            rows = list(islice(remaining, limit + 1))
            name = self._keep(question, rank, chain(rows, remaining)) if len(rows) > limit else ""
        return (((after, name), row) for after, row in enumerate(rows, rank + 1))

    def drop_old(self) -> None:
        oldest = time.monotonic() - LIFETIME
        with self._lock:
            for key in [key for key, kept in self._kept.items() if kept.made_at < oldest]:
                self._kept.pop(key).close()

    def _keep(self, question: Hashable, first: int, rows: Iterable[object]) -> str:
        try:
            snapshot = _Snapshot(self._folder, first, rows)
        except OSError:  # On a full disk, each page is computed anew instead.
            return ""
        name = secrets.token_urlsafe(9)
        kept = self._kept
        with self._lock:
            # Most callers want only a first page, so snapshots that were never read are dropped
            # first.
            for key in sorted(kept, key=lambda key: kept[key].continued_at):
                size = snapshot.size + sum(other.size for other in kept.values())
                if len(kept) < _MAX_SNAPSHOTS and size <= _MAX_BYTES:
                    break
                kept.pop(key).close()
            kept[question, name] = snapshot
        return name
