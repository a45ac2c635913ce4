"""The rule for a widespread failure, written as plainly as possible. Times are in ms."""

from dataclasses import dataclass
from math import inf

RECENT_MS = 600_000


@dataclass
class Span:
    since: float
    details: tuple
    until: float = inf
    is_announced: bool = False


class WidespreadModel:
    def __init__(self, alerts, enable_since):
        self._percent = alerts["widespread_percent"]
        self._min_failing = alerts["widespread_tenants"]
        self._max_ms = alerts["widespread_max"] * 1000
        self._enable_since = enable_since
        self._signs = []  # Each is a time, a tenant and whether it failed.
        self.spans = []

    def judge(self, tenant, time, failed, silenced):
        """Returns the alerts. `tenant` is None for an attempt that gives no sign."""
        if not self._percent:
            return []
        span = self._current()
        if span and time >= span.since + self._max_ms:
            alerts = self._end(span, time)
            self._signs = []
            return alerts
        if tenant and all(time >= each.until for each in self.spans if each is not span):
            self._add_sign(tenant, time, failed)
            failing, count = self._counts()
            if span and 300 * failing < 2 * self._percent * count:
                return self._end(span, time)
            if (
                not span
                and failed
                and failing >= max(self._min_failing, self._percent * count / 100)
            ):
                span = Span(time, (failing, count, self._enable_since(time)))
                self.spans.append(span)
        if span and failed and not span.is_announced and (span.details[2] or not silenced):
            span.is_announced = True
            return [("began", span.details)]
        return []

    def excuses(self, time):
        ends = [s.since + self._max_ms if s.until == inf else s.until for s in self.spans]
        return any(
            s.since - RECENT_MS <= time < end for s, end in zip(self.spans, ends, strict=True)
        )

    def excused_ms(self, start, end):
        return sum(max(0, min(end, span.until) - max(start, span.since)) for span in self.spans)

    def _current(self):
        return self.spans[-1] if self.spans and self.spans[-1].until == inf else None

    def _counts(self):
        return sum(failed for *_, failed in self._signs), len(self._signs)

    def _add_sign(self, tenant, time, failed):
        if not any(other == tenant and moment > time for moment, other, _ in self._signs):
            others = [sign for sign in self._signs if sign[1] != tenant]
            newest = sorted([*others, (time, tenant, failed)], key=lambda sign: sign[0])[-40:]
            self._signs = [sign for sign in newest if sign[0] >= newest[-1][0] - RECENT_MS]

    def _end(self, span, time):
        span.until = max(time, span.since)
        return [("ended", (*self._counts(), span.details[2]))] if span.is_announced else []
