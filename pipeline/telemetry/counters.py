"""Adds up the children's heartbeats. The totals survive a child's restart, so they never fall."""

from collections import defaultdict, deque
from collections.abc import Sequence

from pipeline.settings.sizing import Plan
from pipeline.telemetry.model import CounterKey, Heartbeat, SinkReport, SinkState

_RATE_SECONDS = 3.0
_UNSENT_COUNTERS = ("sink_deferred", "sink_dropped")


class Counters:
    def __init__(self) -> None:
        self.totals: defaultdict[CounterKey, float] = defaultdict(float)
        self._history: deque[tuple[float, dict[CounterKey, float]]] = deque()
        # These sinks have accepted nothing since their latest failure.
        self._failing_sinks: set[str] = set()

    def add(self, counts: Sequence[tuple[CounterKey, float]]) -> None:
        for key, value in counts:
            self.totals[key] += value
        self._failing_sinks |= {key[1] for key, _ in counts if key[0] == "sink_failed"}
        self._failing_sinks -= {key[1] for key, _ in counts if key[0] == "sink_accepted"}

    def sample(self, now: float) -> None:
        self._history.append((now, dict(self.totals)))
        while now - self._history[0][0] > _RATE_SECONDS:
            self._history.popleft()

    def rate(self, *prefix: str) -> float:
        """Returns the recent increase per second of the counters whose keys start with `prefix`."""
        if len(self._history) < 2:
            return 0
        then, before = self._history[0]
        now, after = self._history[-1]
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
            pace = max(paces, key=_freshness, default=(0, SinkState()))[1]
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
                    gathered=sum(part.gathered for part in parts),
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
            # A full buffer has room for a moment after each send, so it also counts as full if it
            # has recently refused events.
            report.buffer_full |= any(
                self.rate(kind, name, "buffer_full") for kind in _UNSENT_COUNTERS
            )
            is_troubled = report.has_unsent_events or self._has_recent_failures_or_drops(name)
            report.is_failing = is_troubled and not report.rate and name in self._failing_sinks
            if not is_troubled:
                # A circuit stays open until there is an event to probe with, which is no reason to
                # report an idle sink as failing.
                report.behind = False
                report.circuit_open = False
        return reports

    def _has_recent_failures_or_drops(self, sink: str) -> bool:
        before = self._history[0][1] if self._history else {}
        kinds = ("sink_failed", sink), ("sink_dropped", sink)
        return any(_sum(self.totals, kind) > _sum(before, kind) for kind in kinds)


def _freshness(timed_state: tuple[float, SinkState]) -> tuple[bool, float]:
    """Ranks the processes' views of a sink's pace. An idle process's view may be out of date."""
    at, state = timed_state
    return bool(state.requests or state.waiting), at


def _sum(totals: dict[CounterKey, float], prefix: CounterKey) -> float:
    return sum(value for key, value in totals.items() if key[: len(prefix)] == prefix)
