"""Removes from Redis what is no longer needed, a small step at a time."""

from pipeline.broker.connection import Broker
from pipeline.broker.ledger.destinations import FIRST_PAGE, forget_old
from pipeline.broker.stream.sweep import sweep

_FORGET_INTERVAL = 10.0


class Housekeeping:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._rank: int | None = None
        self._cursor = FIRST_PAGE
        self._forget_at = 0.0

    def step(self, now: float) -> bool:
        """Returns whether the next step should come soon."""
        if now >= self._forget_at:
            self._forget_at = now + _FORGET_INTERVAL
            self._cursor = forget_old(self._broker, self._cursor)
        self._rank = sweep(self._broker, self._rank or 0)
        return self._rank is not None
