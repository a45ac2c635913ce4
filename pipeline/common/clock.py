"""The part of the `time` module that an adapter uses, so that a simulation can stand in for it."""

from typing import Protocol


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def time(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...
