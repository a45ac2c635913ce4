"""Turns a channel's finished deliveries into as few acks as possible."""

from collections.abc import Iterable
from itertools import takewhile

from pipeline.flow import NEVER

# One ack covers all before it, at a third of the cost of single ones. So a delivery that finishes
# early waits this long for those.
PATIENCE = 0.25


class Acks:
    """Deliveries are numbered from 1."""

    def __init__(self) -> None:
        self._next = 1  # the first that the broker may still have
        self._finished: dict[int, float] = {}
        self._gone: set[int] = set()  # later ones that were acked singly, or rejected

    @property
    def taken(self) -> int:
        """How many the broker has been told of."""
        return self._next - 1 + len(self._gone)

    def finish(self, tags: Iterable[int], now: float) -> None:
        self._finished.update(dict.fromkeys(tags, now))

    def note_rejected(self, tags: Iterable[int]) -> None:
        self._gone.update(tags)

    def due_at(self) -> float:
        return next(iter(self._finished.values()), NEVER) + PATIENCE

    def take(self, now: float) -> tuple[int, list[int]]:
        """The delivery to ack with all before it, or 0; and those to ack singly."""
        last = 0
        while self._next in self._finished or self._next in self._gone:
            if self._finished.pop(self._next, None) is not None:
                last = self._next  # To name one that is gone would close the channel.
            self._gone.discard(self._next)
            self._next += 1
        late = list(takewhile(lambda tag: self._finished[tag] + PATIENCE <= now, self._finished))
        for tag in late:
            del self._finished[tag]
        self._gone.update(late)
        return last, late
