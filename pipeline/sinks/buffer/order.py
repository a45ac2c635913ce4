"""Lets each destination's alerts out of a buffer one at a time, in the order that they came."""

from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from pipeline.sinks.buffer.disk import DiskBuffer
from pipeline.sinks.buffer.rows import BLOCKED, SPENT, Stored


class Order:
    """It learns all that it knows from the buffer's file, so it needs no saving."""

    def __init__(self, *, is_ordered: bool) -> None:
        self._is_ordered = is_ordered
        self._has_unblocked_all = False
        self._fifos: dict[str, deque[int]] = {}
        self._destinations_by_row: dict[int, str] = {}
        self._last_row_id = 0
        self._next_row_ids: list[int] = []

    def unblock_next(self, disk: DiskBuffer) -> None:
        """Makes each destination's first alert ready to be taken."""
        if not self._is_ordered:
            if not self._has_unblocked_all:  # The sink may have been ordered before a reload.
                disk.unblock()
            self._has_unblocked_all = True
            return
        alerts, self._last_row_id = disk.alerts_after(self._last_row_id)
        for row_id, destination in alerts.items():
            fifo = self._fifos.setdefault(destination, deque())
            if not fifo:
                self._next_row_ids.append(row_id)
            fifo.append(row_id)
        self._destinations_by_row |= alerts
        if self._next_row_ids:
            disk.unblock(self._next_row_ids)
            self._next_row_ids = []

    def followers(self, row_id: int) -> list[int]:
        """Returns the rows that wait behind this one, which is its destination's first."""
        destination = self._destinations_by_row.get(row_id)
        return [] if destination is None else list(self._fifos[destination])[1:]

    def blocked_again(self, rows: Iterable[Stored]) -> list[Stored]:
        """Returns the rows to write back after a send, with a digest's followers waiting again."""
        return [replace(row, due=BLOCKED) if self._is_follower(row) else row for row in rows]

    def _is_follower(self, row: Stored) -> bool:
        destination = self._destinations_by_row.get(row.id or 0)
        is_behind = destination is not None and self._fifos[destination][0] != row.id
        return is_behind and row.due != SPENT

    def note_finished(self, row_ids: Iterable[int]) -> bool:
        """Takes rows that were accepted or are out of tries. Returns whether another can go now."""
        for row_id in row_ids:
            destination = self._destinations_by_row.pop(row_id, None)
            if destination is not None:
                fifo = self._fifos[destination]
                fifo.remove(row_id)
                if fifo:
                    self._next_row_ids.append(fifo[0])
                else:
                    del self._fifos[destination]
        return bool(self._next_row_ids)
