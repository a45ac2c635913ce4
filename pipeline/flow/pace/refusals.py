"""The pace that a sink's refusals allow: 429, 503 and timeouts.

It is one number, the level. A refusal takes a step off it, and an acceptance adds a fraction of
one. From 1 up it counts requests at once. Below 1 each step is a tenth of the rate, which is what
a limit on requests a second needs.
"""

from math import exp, log

from msgspec import Struct, field

from pipeline.flow import NEVER
from pipeline.flow.circuit import FAILURES_TO_OPEN, PROBE_INTERVAL
from pipeline.flow.pace.noise import Noise

_GAIN = 0.03  # At a sink's limit, this is the share of requests that is refused.
_RATE_STEP = 0.1
_QUICKEST = 0.0005
_RUN = 4  # After so many refusals in a row, the sink was shut.
_FIRST_LEVEL = 8  # when it opens again
_CALM = 2.0
_LONGEST_CALM = 60.0  # After so long without a refusal, it may climb fast.


class Refusals(Struct, array_like=True):
    most: int
    level: float
    noise: Noise = field(default_factory=Noise)
    latency: float = 0  # of an accepted request, lately
    lone_latency: float = 0  # the same at level 1, which is where the rates start
    clean: int = 0  # acceptances since the last refusal
    run: int = 0  # refusals since the last acceptance
    refused_at: float = -NEVER
    run_began: float = 0
    level_before_run: float = 0
    open_since: float = NEVER
    calm: float = _CALM
    hurry_to: float = -NEVER  # Until the next refusal, it doubles in each round trip up to this.

    @property
    def limit(self) -> int:
        return max(1, int(self.level))

    @property
    def gap(self) -> float:
        """The seconds between requests. It stretches while the sink is shut."""
        if self.level >= 1:
            return 0
        shut_for = self.refused_at - self.run_began if self.run > 2 else 0
        return min(max(self._lone_gap() / _load(self.level), shut_for / 2), PROBE_INTERVAL)

    def note_accepted(self, count: int, latency: float, in_flight: int, now: float) -> None:
        self.latency = _blend(self.latency, latency, count)
        if in_flight == 1 and 1 <= self.level < 3:
            self.lone_latency = min(_blend(self.lone_latency, latency, count), self.latency)
        if self.run >= _RUN and self.level < 1:
            if now - latency < self.run_began:  # It was sent before the sink shut.
                return
            self._reopen(now)
        self.run = 0
        self.clean = self.clean + count
        self.open_since = min(self.open_since, now)
        self.level = min(self.level + count * self._gain(now), self.most)
        self.noise.note_accepted(count, self.level)

    def note_refused(self, count: int, in_flight: int, now: float) -> None:
        """`in_flight` includes these."""
        is_at_a_limit = self.hurry_to <= self.level < 0.9 * self.most
        if not (count := count - self.noise.excuse(count, self.level, is_at_a_limit=is_at_a_limit)):
            return
        before = self.level
        if not self.run and now - self.refused_at > self.latency:
            self.run_began = now
            self.level_before_run = before
        self.run = self.run + count
        self.clean = 0
        self.refused_at = now
        self.hurry_to = -NEVER
        if self.run >= FAILURES_TO_OPEN:  # The level may be far above what was in use.
            self.level = min(self.level, in_flight)
        self.level = max(self.level - count, _level(self._lone_gap() / PROBE_INTERVAL))
        level = self.noise.note_fall(count, before, self.level, self.latency, now)
        if level is not None:
            self.level = level
            self.hurry_to = self.most
            self.run = 0

    def _lone_gap(self) -> float:
        return min(max(self.lone_latency, _QUICKEST), PROBE_INTERVAL)

    def _gain(self, now: float) -> float:
        """It grows once a refusal is overdue."""
        if self.level < self.hurry_to:
            return 1
        if now - self.refused_at > max(self.calm, 2 * self.latency):
            most = 1.0
        else:
            most = _GAIN if now - self.open_since < self.calm else 3 * _GAIN
        return min(_GAIN * max(1, self.clean * _GAIN) ** 2, most)

    def _reopen(self, now: float) -> None:
        """A quota that ran out is spread over the time it was open and shut. After an outage that
        comes to nearly the level before."""
        period = self.refused_at - self.open_since
        share = (self.run_began - self.open_since) / period if period > 0 else 1
        self.hurry_to = _level(_load(self.level_before_run) * max(share, 0.4))
        self.level = min(self.hurry_to, _FIRST_LEVEL)
        self.open_since = now
        self.calm = min(max(_CALM, 1.5 * period), _LONGEST_CALM)


def _load(level: float) -> float:
    """In requests at once, on average."""
    return level if level >= 1 else exp(_RATE_STEP * (level - 1))


def _level(load: float) -> float:
    return load if load >= 1 else 1 + log(load) / _RATE_STEP


def _blend(average: float, sample: float, count: int) -> float:
    return average + (sample - average) * min(1, count / 10) if average else sample
