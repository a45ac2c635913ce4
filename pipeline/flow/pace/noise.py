"""Tells refusals that have nothing to do with load from those that do.

Under load, sending less lowers the odds of a refusal and the sink accepts as much as before. If
instead the odds stay while the level falls, so many refusals are excused from then on.
"""

from msgspec import Struct

_FEW = 8  # Less than this may be chance.
_MARGIN = 1.4
_FALLS_KEPT = 5
_ALIKE = 3
_FIRST_TRUST = 100
_MOST_TRUST = 6400


class _Fall(Struct, array_like=True):
    """The replies during one fall of the level."""

    level: float
    began: float
    seconds: float = 0
    accepted: int = 0
    refused: int = 0

    @property
    def depth(self) -> float:
        return max(3, self.level / 10)

    @property
    def odds(self) -> float:
        return self.refused / self.accepted

    def is_weaker_than(self, earlier: "_Fall") -> bool:
        """Whether the sink accepted clearly less a second, at much the same odds."""
        share = self.accepted / self.seconds / (earlier.accepted / earlier.seconds)
        chance = max(0.1, 1.5 / min(self.accepted, earlier.accepted) ** 0.5)
        return share < 1 - chance and 1 / _ALIKE < self.odds / earlier.odds < _ALIKE


class Noise(Struct, array_like=True):
    odds: float = 0  # refusals that are excused, for each acceptance
    excuses: float = 0
    falls: list[_Fall] = []  # The last is still going on.
    # Excuses may hide a real limit, so after `trust` of them the odds must show again.
    trust: int = _FIRST_TRUST
    excused: int = 0
    doubted: float = 0  # the odds, meanwhile

    def note_accepted(self, count: int, level: float) -> None:
        if self.odds:
            room = self.odds * (max(level, 0) + _FEW) + _FEW
            self.excuses = min(self.excuses + count * self.odds, room)
        if self.falls:
            self.falls[-1].accepted += count
            if level > self.falls[-1].level + self.falls[-1].depth:
                self.falls.clear()

    def excuse(self, count: int, level: float, *, is_at_a_limit: bool) -> int:
        """Returns how many of these refusals do not count."""
        excused = min(count, int(self.excuses))
        self.excuses -= excused
        self.excused += excused * is_at_a_limit
        if self.excused > self.trust + self.odds * level * _FEW:
            self.doubted = self.odds
            self.trust = min(2 * self.trust, _MOST_TRUST)
            self.odds = 0
            self.excuses = 0
            self.excused = 0
            self.falls.clear()
        return excused

    def note_fall(
        self, count: int, before: float, level: float, latency: float, now: float
    ) -> float | None:
        """Refusals took the level down. If they are noise, returns the level to go back to."""
        if not self.falls or before > self.falls[0].level:
            self.falls = [_Fall(before, now)]
        fall = self.falls[-1]
        fall.refused = fall.refused + count
        fall.seconds = now - fall.began
        if fall.level - level < fall.depth or fall.accepted < _FEW or fall.seconds <= latency:
            return None
        falls = self.falls
        self.falls = [*self.falls[-_FALLS_KEPT:], _Fall(level, now)]
        if self.doubted / 3 < fall.odds < self.doubted * 2:
            self.odds = (self.doubted + _MARGIN * fall.odds) / 2
            falls = [fall]
        elif any(map(fall.is_weaker_than, falls[not self.odds : -1])):  # The first may be a burst.
            falls = [other for other in falls if other.odds < fall.odds * _ALIKE]
            self.odds += _MARGIN * sum(f.refused for f in falls) / sum(f.accepted for f in falls)
        else:
            return None
        self.excuses = self.odds * max(falls[0].level, _FEW)
        self.excused = 0
        self.doubted = 0
        self.falls = []
        return falls[0].level
