"""Builds the events of a widespread failure that the main stream has found."""

from collections.abc import Iterable, Sequence

from pipeline.alerts.verdict import BEGAN
from pipeline.broker.widespread.requests import AlertSink, Announce, DueAlert
from pipeline.entry.parsing import Entry, entry_key, subject_of
from pipeline.entry.times import message_ms
from pipeline.events.envelope import event_id
from pipeline.events.routing import Router
from pipeline.flow.record import Record
from pipeline.settings.schema import Settings
from pipeline.stages.status import Status


class Announcer:
    def __init__(self, settings: Settings, status: Status) -> None:
        self._status = status
        self._router = Router(settings.sinks, settings.deployment_id)
        self._ordered = {sink.name for sink in settings.sinks if sink.ordered}
        # This has the latest failure under True, and the latest success under False.
        self._latest: dict[bool, Entry] = {}
        self._entry: Entry | None = None

    def note_entries(self, entries: Sequence[Entry]) -> None:
        for has_failed in (True, False):
            if entry := next((e for e in reversed(entries) if e.failed == has_failed), None):
                self._latest[has_failed] = entry

    def forget_entries(self) -> None:
        self._latest.clear()

    def request_for(
        self, alert: DueAlert, held: Iterable[Entry], *, may_use_any: bool
    ) -> Announce | None:
        """Uses the entry nearest to the alert's time: a held one, unless `may_use_any` is set."""
        wants_failure = alert.name == BEGAN.name
        entry = min(
            (*held, *(self._latest.values() if may_use_any else ())),
            key=lambda e: (e.failed != wants_failure, abs(e.order_ns // 10**6 - alert.ms)),
            default=None,
        )
        if entry is None:
            return None
        self._entry = entry
        # Any batcher may raise the alert, again after a failover, so its id comes from its span.
        key = entry_key("", f"widespread since {alert.facts['since']}")
        record = _record_of(alert, entry)
        events = self._router.events_of_alerts(entry, key, record)
        kind = record.verdict[0].kind.bit
        return Announce(
            alert=alert,
            kind=kind,
            event_id=event_id(key, kind),
            subject=subject_of(entry),
            sinks=[AlertSink(e.ref.sink, e.ref.sink in self._ordered) for e in events],
            bodies=[event.body for event in events],
        )

    def note_raised(self, request: Announce) -> None:
        assert self._entry
        (alert,) = _record_of(request.alert, self._entry).verdict
        self._status.note_alert(alert, request.event_id, self._entry)


def _record_of(alert: DueAlert, entry: Entry) -> Record:
    return Record(at=message_ms(entry.message_id), raised={alert.name: alert.facts})
