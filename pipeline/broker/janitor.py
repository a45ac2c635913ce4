"""Removes from Redis what is no longer needed, a small step at a time."""

from pipeline.broker.connection import Broker

_SWEEP_INTERVAL, _FORGET_INTERVAL = 1.0, 10.0


class Janitor:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._rank, self._cursor = 0, "0"
        self._sweep_at = self._forget_at = 0.0

    @property
    def due_at(self) -> float:
        return min(self._sweep_at, self._forget_at)

    def step(self, now: float) -> None:
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_INTERVAL
            rank = self._broker.run("sweep", {"from": self._rank})
            self._rank = max(0, rank)
            if rank >= 0:
                self._sweep_at = now + 0.05
        if now >= self._forget_at:
            self._forget_at = now + _FORGET_INTERVAL
            self._cursor = self._broker.run("forget", {"cursor": self._cursor}).decode()
