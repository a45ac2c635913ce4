"""Acks a RabbitMQ channel's finished deliveries with as few acks as possible."""

from collections.abc import Iterable
from itertools import takewhile

from pipeline.flow import NEVER

# One multiple ack covers all earlier deliveries, at a third of the cost of single acks. So a
# delivery that finishes out of order waits this long for the earlier ones.
MAX_ACK_DELAY = 0.25


class Acks:
    """Tracks a channel's deliveries by their delivery tags, which count from 1."""

    def __init__(self) -> None:
        self._next = 1  # This is the lowest tag that the broker may still have unacked.
        self._finished: dict[int, float] = {}
        self._settled: set[int] = set()  # These higher tags have been acked singly, or rejected.

    @property
    def settled_count(self) -> int:
        """How many deliveries have been acked or rejected."""
        return self._next - 1 + len(self._settled)

    def finish(self, tags: Iterable[int], now: float) -> None:
        self._finished.update(dict.fromkeys(tags, now))

    def note_rejected(self, tags: Iterable[int]) -> None:
        self._settled.update(tags)

    def due_at(self) -> float:
        return next(iter(self._finished.values()), NEVER) + MAX_ACK_DELAY

    def take(self, now: float) -> tuple[int, list[int]]:
        """Returns the tag for a multiple ack, or 0 if none is due, and the tags to ack singly.

        If 1, 2 and 5 are finished, this returns (2, []). If 3 is still unfinished after
        MAX_ACK_DELAY, it returns (0, [5]).
        """
        last = 0
        while self._next in self._finished or self._next in self._settled:
            if self._finished.pop(self._next, None) is not None:
                # RabbitMQ closes the channel if an ack names a tag that is already settled.
                last = self._next
            self._settled.discard(self._next)
            self._next += 1
        late = list(
            takewhile(lambda tag: self._finished[tag] + MAX_ACK_DELAY <= now, self._finished)
        )
        for tag in late:
            del self._finished[tag]
        self._settled.update(late)
        return last, late
