"""Adds up the children's heartbeats. Totals outlive the children, so they never go back."""

from collections import defaultdict, deque
from collections.abc import Sequence

from pipeline.settings.sizing import Plan
from pipeline.telemetry.model import CounterKey, Heartbeat, SinkReport, SinkState

_RATE_SPAN = 3.0
_TURNED_AWAY = ("sink_deferred", "sink_dropped")


class Counters:
    def __init__(self) -> None:
        self.totals: defaultdict[CounterKey, float] = defaultdict(float)
        self._history: deque[tuple[float, dict[CounterKey, float]]] = deque()
        self._last_failed: set[str] = set()  # the sinks that have accepted nothing since

    def add(self, counts: Sequence[tuple[CounterKey, float]]) -> None:
        for key, value in counts:
            self.totals[key] += value
        self._last_failed |= {key[1] for key, _ in counts if key[0] == "sink_failed"}
        self._last_failed -= {key[1] for key, _ in counts if key[0] == "sink_accepted"}

    def sample(self, now: float) -> None:
        self._history.append((now, dict(self.totals)))
        while now - self._history[0][0] > _RATE_SPAN:
            self._history.popleft()

    def rate(self, *prefix: str) -> float:
        """The recent growth a second of the counters whose keys start so."""
        if len(self._history) < 2:
            return 0
        (then, before) = self._history[0]
        (now, after) = self._history[-1]
        return round((_sum(after, prefix) - _sum(before, prefix)) / (now - then), 2)

    def sinks(
        self, plan: Plan, heartbeats: list[Heartbeat], parked: dict[str, int]
    ) -> list[SinkReport]:
        reports = []
        for name, sink in plan.sinks.items():
            parts = [heartbeat.sinks[name] for heartbeat in heartbeats if name in heartbeat.sinks]
            paces = [
                (heartbeat.at, heartbeat.sinks[name])
                for heartbeat in heartbeats
                if name in heartbeat.sinks
            ]
            pace = max(paces, key=_is_busy_and_when, default=(0, SinkState()))[1]
            reports.append(
                SinkReport(
                    name=name,
                    client=sink.sizing.client,
                    when_full=sink.settings.when_full,
                    concurrency=sink.concurrency,
                    share=plan.share,
                    waiting=sum(part.waiting for part in parts),
                    sending=sum(part.sending for part in parts),
                    requests=sum(part.requests for part in parts),
                    saturated=any(part.saturated for part in parts),
                    behind=any(part.behind for part in parts),
                    circuit_open=any(part.circuit_open for part in parts),
                    buffered=sum(part.buffered for part in parts),
                    buffer_bytes=sum(part.buffer_bytes for part in parts),
                    buffer_full=any(part.buffer_full for part in parts),
                    buffer_uncounted=any(part.buffer_uncounted for part in parts),
                    buffer_down=any(part.buffer_down for part in parts),
                    last_error=max((part.last_error for part in parts), default=""),
                    limit=pace.limit,
                    rate_limit=pace.rate_limit and round(pace.rate_limit, 3),
                    limited_by=pace.limited_by,
                    parked=parked.get(name, 0),
                    rate=self.rate("sink_accepted", name),
                    accepted=round(_sum(self.totals, ("sink_accepted", name))),
                    failed=round(_sum(self.totals, ("sink_failed", name))),
                    dropped=round(_sum(self.totals, ("sink_dropped", name))),
                )
            )
        for report in reports:
            name = report.name
            # A full buffer has room for a moment after each send.
            report.buffer_full |= any(self.rate(kind, name, "buffer_full") for kind in _TURNED_AWAY)
            is_troubled = report.is_owed_anything or self._is_losing(name)
            report.is_failing = is_troubled and not report.rate and name in self._last_failed
            if not is_troubled:
                # Its circuit stays open until there is something to probe it with.
                report.behind = False
                report.circuit_open = False
        return reports

    def _is_losing(self, sink: str) -> bool:
        before = self._history[0][1] if self._history else {}
        kinds = ("sink_failed", sink), ("sink_dropped", sink)
        return any(_sum(self.totals, kind) > _sum(before, kind) for kind in kinds)


def _is_busy_and_when(heard: tuple[float, SinkState]) -> tuple[bool, float]:
    """A process knows the pace as of its last request."""
    return bool(heard[1].requests or heard[1].waiting), heard[0]


def _sum(totals: dict[CounterKey, float], prefix: CounterKey) -> float:
    return sum(value for key, value in totals.items() if key[: len(prefix)] == prefix)
