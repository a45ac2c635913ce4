"""What a process has to tell the operator. Its loop writes this to the log and to heartbeats."""

from collections import defaultdict
from typing import Literal, NamedTuple

from pipeline.errors import NeedsPersonError, OutageError
from pipeline.telemetry.model import CounterKey, Heartbeat, Outage


class LogLine(NamedTuple):
    level: Literal["info", "warning", "error"]
    event: str
    fields: dict[str, object]
    # A line with a count is summarised if it keeps repeating.
    repeats: int | None = None


class Status:
    def __init__(self) -> None:
        self.counts: defaultdict[CounterKey, float] = defaultdict(float)
        self.outages: dict[str, Outage] = {}
        # `logmq status` shows each of these for as long as it is here. The key is its subject.
        self.warnings: dict[str, str] = {}
        self.log_lines: list[LogLine] = []
        # While this is set, the loop sends a heartbeat before it performs any more actions.
        self.is_urgent = False
        self._suspects: list[str] | None = None

    def info(self, event: str, /, **fields: object) -> None:
        self.log_lines.append(LogLine("info", event, fields))

    def warning(self, event: str, /, **fields: object) -> None:
        self.log_lines.append(LogLine("warning", event, fields))

    def error(self, event: str, /, **fields: object) -> None:
        self.log_lines.append(LogLine("error", event, fields))

    def repeating(self, event: str, count: int = 1, /, **fields: object) -> None:
        """Logs a warning that may come so often that it needs summarising."""
        self.log_lines.append(LogLine("warning", event, fields, count))

    def set_outage(self, dependency: str, error: OutageError | None) -> None:
        """The supervisor logs an outage, once for the whole node."""
        self.is_urgent |= (dependency in self.outages) != (error is not None)
        if error is None:
            self.outages.pop(dependency, None)
        else:
            self.outages[dependency] = Outage(str(error), isinstance(error, NeedsPersonError))

    def set_suspects(self, message_ids: list[str]) -> None:
        """Tells the supervisor which entries to blame if a stage crashes now."""
        self._suspects = message_ids
        self.is_urgent = True

    def to_heartbeat(self, now: float) -> Heartbeat:
        """The caller clears `counts` once the heartbeat has been sent."""
        heartbeat = Heartbeat(
            at=now,
            counts=list(self.counts.items()),
            outages=dict(self.outages),
            warnings=list(self.warnings.values()),
            suspects=self._suspects,
        )
        self._suspects = None
        self.is_urgent = False
        return heartbeat
