"""Lets each destination's alerts out of a buffer one at a time, in the order that they came."""

from collections import deque
from collections.abc import Iterable

from pipeline.sinks.buffer.disk import DiskBuffer


class Order:
    """For one file. It learns all that it knows from there, so it needs no saving."""

    def __init__(self) -> None:
        self._lines: dict[str, deque[int]] = {}
        self._destinations: dict[int, str] = {}
        self._seen = 0  # the last row looked at
        self._next: list[int] = []  # rows whose turn has come

    def move_up(self, disk: DiskBuffer) -> None:
        alerts, self._seen = disk.alerts_after(self._seen)
        for row_id, destination in alerts.items():
            line = self._lines.setdefault(destination, deque())
            self._next += [] if line else [row_id]
            line.append(row_id)
        self._destinations |= alerts
        if self._next:
            disk.let_go(self._next)
            self._next = []

    def note_finished(self, row_ids: Iterable[int]) -> bool:
        """They were accepted, or are out of tries. Returns whether another's turn has come."""
        for row_id in row_ids:
            if (destination := self._destinations.pop(row_id, None)) is not None:
                line = self._lines[destination]
                line.remove(row_id)
                self._next += [line[0]] if line else []
                if not line:
                    del self._lines[destination]
        return bool(self._next)
