"""What batchers and shards ask of Redis to find a widespread failure together."""

import msgspec

from pipeline.alerts.rules import Widespread
from pipeline.alerts.sampling import Sign
from pipeline.broker.connection import Broker
from pipeline.broker.replication import ReplicatedRequest, Replication
from pipeline.broker.script import Done, Fields, Request, Script


class Span(Fields):
    """The attempt times of a widespread failure, in ms."""

    since: int
    ended_at: int | None = None


class DueAlert(Fields):
    # This is the name of the alert's kind.
    name: str
    facts: dict[str, int]
    # The span began or ended at this attempt time.
    ms: int


class Merged(Fields):
    # The signs of this report are merged in that round.
    round: int
    closed_round: int
    # Some batcher is waiting, so all should report often.
    is_wanted: bool
    # In the closed round, signs were merged up to this time. None stands for all of them.
    horizon_ms: int | None = None
    spans: list[Span] = []
    alert: DueAlert | None = None
    has_alert_to_come: bool = False
    # If too few tenants give signs to make a widespread failure, this names them.
    only_sources: list[str] = []
    # Each is a partition, a space and a node.
    late_batchers: list[str] = []


class Report(Fields):
    partition: int
    rule: Widespread
    signs: list[Sign]
    is_waiting: bool
    # The batcher has got this far in attempt time. None says that it has caught up.
    reached_ms: int | None = None
    # The batcher has waited too long for the others to reach this time.
    timed_out_ms: int | None = None


class ReportSigns(ReplicatedRequest):
    """Runs on the main stream."""

    report: Report

    def run(self, replication: Replication) -> Merged:
        merged = _REPORT.run(replication.broker, self.report)
        if merged.alert:  # If a failover lost a span that had been announced, it would never end.
            replication.confirm(needs_one=False)
        return merged


class AlertSink(Fields):
    name: str
    is_ordered: bool


class _Announce(Fields):
    alert: DueAlert
    kind: int
    event_id: str
    subject: str
    sinks: list[AlertSink]


class Announced(Fields):
    is_raised: bool


class Announce(Request):
    """Runs on the main stream. `bodies` has the event for each of the `sinks`."""

    alert: DueAlert
    kind: int
    event_id: str
    subject: str
    sinks: list[AlertSink]
    bodies: list[bytes]

    def run(self, broker: Broker) -> Announced:
        args = _Announce(self.alert, self.kind, self.event_id, self.subject, self.sinks)
        return _ANNOUNCE.run(broker, args, self.bodies)


class LastSuccesses(Fields):
    ms_by_destination: dict[str, int] = {}


class FindLastSuccesses(Request):
    destinations: list[str]

    def run(self, broker: Broker) -> LastSuccesses:
        return _LAST_SUCCESSES.run(broker, self)


class _Spans(Fields):
    spans: list[Span]


def adopt_spans(broker: Broker, spans: list[Span]) -> None:
    _ADOPT.run(broker, _Spans(spans))


def stored_spans(broker: Broker) -> list[Span]:
    with broker.commands() as client:
        text = client.get(f"{broker.prefix}widespread") or b"{}"
    # Lua writes an empty list as an object.
    return msgspec.convert(msgspec.json.decode(text).get("spans") or [], list[Span])


_REPORT = Script("broker.widespread.report", Report, Merged)
_ANNOUNCE = Script("broker.widespread.announce", _Announce, Announced)
_ADOPT = Script("broker.widespread.adopt", _Spans, Done)
_LAST_SUCCESSES = Script(
    "broker.widespread.last_successes", FindLastSuccesses, LastSuccesses, "reads"
)
