"""What a process has to tell the operator. Its loop writes this to the log and to heartbeats."""

from collections import defaultdict
from typing import Literal, NamedTuple

from pipeline.alerts.verdict import Alert
from pipeline.entry.parsing import Entry
from pipeline.entry.partition import MAIN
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
        self._is_urgent = False
        self._suspects: list[str] | None = None
        self._whole = self
        self._parts: list[Status] = []
        self._fields: dict[str, object] = {}

    @property
    def is_urgent(self) -> bool:
        """While this is set, the loop sends a heartbeat before it performs any more actions."""
        return self._whole._is_urgent

    @is_urgent.setter
    def is_urgent(self, value: bool) -> None:
        self._whole._is_urgent = value

    def name_partition(self, partition: int) -> None:
        """Has each log line name the partition."""
        self._fields = {} if partition == MAIN else {"partition": partition}

    def part_for(self, partition: int) -> "Status":
        """Returns a status with outages and warnings of its own, which this one's heartbeat has."""
        part = Status()
        part.counts = self.counts
        part.log_lines = self.log_lines
        part._whole = self
        part.name_partition(partition)
        self._parts.append(part)
        return part

    def info(self, event: str, /, **fields: object) -> None:
        self.log_lines.append(LogLine("info", event, fields | self._fields))

    def warning(self, event: str, /, **fields: object) -> None:
        self.log_lines.append(LogLine("warning", event, fields | self._fields))

    def error(self, event: str, /, **fields: object) -> None:
        self.log_lines.append(LogLine("error", event, fields | self._fields))

    def repeating(self, event: str, count: int = 1, /, **fields: object) -> None:
        """Logs a warning that may come so often that it needs summarising."""
        self.log_lines.append(LogLine("warning", event, fields | self._fields, count))

    def note_alert(self, alert: Alert, event_id: str, entry: Entry) -> None:
        self.counts["alerts", alert.kind.topic] += 1
        self.warning("alert", topic=alert.kind.topic, id=event_id, **entry.ids(), **alert.details)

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
        parts = [*self._parts, self]
        heartbeat = Heartbeat(
            at=now,
            counts=list(self.counts.items()),
            outages={name: outage for part in parts for name, outage in part.outages.items()},
            warnings=[warning for part in parts for warning in part.warnings.values()],
            suspects=self._suspects,
        )
        self._suspects = None
        self.is_urgent = False
        return heartbeat
