"""Removes from Redis what is no longer needed, a small step at a time."""

from pipeline.broker.connection import Broker

_FORGET_INTERVAL = 10.0


class Janitor:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._rank, self._cursor = 0, "0"
        self._forget_at = 0.0

    def step(self, now: float) -> bool:
        """Returns whether the next step should come soon."""
        if now >= self._forget_at:
            self._forget_at = now + _FORGET_INTERVAL
            self._cursor = self._broker.run("ledger/forget", {"cursor": self._cursor}).decode()
        rank: int = self._broker.run("stream/sweep", {"from": self._rank})
        self._rank = max(0, rank)
        return rank >= 0
