"""Counts attempts by period, and lays the counts out as bars."""

from collections.abc import Mapping
from math import ceil, floor, log10
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.store.interface import Query, Searcher

_MINUTE_US = 60 * 10**6
_HOUR_US = 60 * _MINUTE_US
_DAY_US = 24 * _HOUR_US


class Counts(NamedTuple):
    attempts: int = 0
    failed: int = 0


class Range(NamedTuple):
    name: str
    words: str
    bar_us: int
    bar_count: int
    # The time axis has a label at each multiple of this.
    label_us: int

    def starts(self, now_us: int) -> range:
        """Returns the start of each bar. The last bar holds the present."""
        end_us = now_us - now_us % self.bar_us + self.bar_us
        return range(end_us - self.bar_count * self.bar_us, end_us, self.bar_us)


RANGES = {
    each.name: each
    for each in (
        Range("1h", "hour", _MINUTE_US, 60, 15 * _MINUTE_US),
        Range("6h", "6 hours", 10 * _MINUTE_US, 36, 2 * _HOUR_US),
        Range("24h", "24 hours", 30 * _MINUTE_US, 48, 6 * _HOUR_US),
        Range("7d", "7 days", 3 * _HOUR_US, 56, 2 * _DAY_US),
        Range("30d", "30 days", _DAY_US, 30, 7 * _DAY_US),
    )
}
DEFAULT_RANGE = RANGES["24h"]


class Bar(NamedTuple):
    since_us: int
    until_us: int
    # This is None until the period has been counted.
    counts: Counts | None


class Chart(NamedTuple):
    range: Range
    bars: list[Bar]

    @classmethod
    def of(cls, range_: Range, now_us: int, counts: Mapping[int, Counts]) -> "Chart":
        starts = range_.starts(now_us)
        return cls(range_, [Bar(us, us + range_.bar_us, counts.get(us)) for us in starts])

    @property
    def is_complete(self) -> bool:
        return all(bar.counts for bar in self.bars)

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*self._known(), strict=True)))

    def axis(self, field: str) -> list[int]:
        """Returns round numbers from 0 up, the last of which is at least the tallest bar."""
        tallest = max([1, *(getattr(counts, field) for counts in self._known())])
        power = 10 ** max(0, floor(log10(tallest / 3)))
        step = next(n * power for n in (1, 2, 5, 10) if tallest <= 4 * n * power)
        return [n * step for n in range(ceil(tallest / step) + 1)]

    def _known(self) -> list[Counts]:
        return [bar.counts for bar in self.bars if bar.counts]


def count_periods(
    store: Searcher, query: Query, starts: range, *, is_columnar: bool
) -> dict[int, Counts]:
    """Returns the counts of each period, by its start."""
    if query == Query() and not is_columnar:
        # Such a store counts a range of times from an index alone, but reads rows to group them.
        return {us: _count(store, Query(since_us=us, until_us=us + starts.step)) for us in starts}
    tallies = store.tally(replace(query, since_us=starts.start, until_us=starts.stop), starts.step)
    found = {int(tally.key[0]): Counts(tally.attempts, tally.failed) for tally in tallies}
    return dict.fromkeys(starts, Counts()) | found


def _count(store: Searcher, query: Query) -> Counts:
    # Failures are counted first, so that rows saved meanwhile cannot make them outnumber attempts.
    failed = store.count(replace(query, failed=True))
    return Counts(max(failed, store.count(query)), failed)
