"""Decides which sinks get which of an entry's events, and in what form."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.alerts.verdict import (
    BEGAN,
    KINDS,
    WIDESPREAD_BITS,
    WIDESPREAD_TOPICS,
    Details,
    disabled_at,
)
from pipeline.common.globs import matcher
from pipeline.entry.parsing import Entry, as_disabled, subject_of
from pipeline.entry.partition import MAIN
from pipeline.entry.times import format_ms, message_time
from pipeline.events.envelope import (
    ATTEMPT,
    ATTEMPT_TOPICS,
    TOPICS,
    Envelopes,
    event_id,
    topic_of_id,
)
from pipeline.events.redaction import redact
from pipeline.events.routes import Route, takes_everyone
from pipeline.flow.record import Record
from pipeline.flow.work import DeliveryTag, Event, EventRef, Retry


class _Raised(NamedTuple):
    kind: int
    topic: str
    details: Details


def _raised(entry: Entry, record: Record) -> list[_Raised]:
    """Lists all of an entry's events: the attempt's own, and one for each alert."""
    alerts = [_Raised(a.kind.bit, a.kind.topic, a.details) for a in record.verdict]
    return [_Raised(ATTEMPT, ATTEMPT_TOPICS[entry.failed], {}), *alerts]


class _Filter:
    def __init__(self, sink: Route) -> None:
        self.sink = sink.name
        self.fallback = sink.fallback
        self.is_for_people = sink.is_for_people
        self.everyone = takes_everyone(sink)
        self.tenant = matcher(sink.tenants)
        self.destination = matcher(sink.destinations)


class Router:
    def __init__(self, sinks: Sequence[Route], deployment_id: str, partition: int = MAIN) -> None:
        self._partition = partition
        self._envelopes = Envelopes(deployment_id)
        self._redact = {sink.name: sink.redact for sink in sinks if sink.redact}
        self._ordered = {sink.name for sink in sinks if sink.ordered}
        self._pagers = {sink.name: sink for sink in sinks if sink.keeps_incidents}
        by_precedence = sorted(sinks, key=lambda sink: sink.fallback)
        self._routes = {
            topic: [_Filter(sink) for sink in by_precedence if sink.takes(topic)]
            for topic in TOPICS
        }
        # Where no sink filters by tenant or destination, the topic alone decides.
        self._by_topic = {
            topic: self._match(topic, "", "")
            for topic, routes in self._routes.items()
            if all(route.everyone for route in routes)
        }

    def sinks_for(self, topic: str, entry: Entry) -> list[str]:
        sinks = self._by_topic.get(topic)
        return self._match(topic, entry.tenant_id, entry.destination_id) if sinks is None else sinks

    def events_for(self, entry: Entry, key: str, record: Record | None) -> list[Event]:
        """Returns the events of an entry that was read from the stream, one for each sink.

        `record` is None for a new entry that raised no alert.
        """
        tag = DeliveryTag(entry.message_id)
        if record is None:
            topic = ATTEMPT_TOPICS[entry.failed]
            sinks = self.sinks_for(topic, entry)
            ref = EventRef(
                tag, key, len(sinks), "", ATTEMPT, 0, subject_of(entry), False, self._partition
            )
            return self._pack(entry, ref, sinks, topic, message_time(entry.message_id))
        plan = []
        for raised in _raised(entry, record):
            routed = self.sinks_for(raised.topic, entry)
            sinks = [sink for sink in routed if sink not in record.sinks]
            sinks += [sink for sink, had in record.sinks.items() if had.owed & raised.kind]
            plan.append((raised, sinks))
        return self._pack_all(entry, tag, key, record, plan, tries=0)

    def events_to_retry(self, retry: Retry, entry: Entry) -> list[Event]:
        tag = retry.tag
        progress = retry.progress
        plan = [(r, [tag.sink]) for r in _raised(entry, retry.record) if progress.owed & r.kind]
        return self._pack_all(entry, tag, tag.key, retry.record, plan, progress.tries)

    def events_of_alerts(self, entry: Entry, key: str, record: Record) -> list[Event]:
        """Returns the events of the record's alerts, without the attempt's own."""
        plan = [(r, self.sinks_for(r.topic, entry)) for r in _raised(entry, record)[1:]]
        return self._pack_all(entry, DeliveryTag(entry.message_id), key, record, plan, tries=0)

    def events_to_resend(self, entry: Entry, key: str, sink: str) -> list[Event]:
        """Returns a saved entry's own event, with the attempt's time, if that sink wants it."""
        topic = ATTEMPT_TOPICS[entry.failed]
        ref = EventRef(DeliveryTag(""), key, 1, "", ATTEMPT, 0, subject_of(entry))
        sinks = [sink] if sink in self.sinks_for(topic, entry) else []
        return self._pack(entry, ref, sinks, topic, format_ms(entry.time_us // 1000))

    def is_outdated(self, event: Event, record: Record) -> bool:
        """Returns whether a replayed alert would wrongly open or resolve an incident at a pager."""
        sink = event.ref.sink
        topic = topic_of_id(event.id) or ""
        if not (record.replayed and sink in self._pagers):
            return False
        if topic in WIDESPREAD_TOPICS:
            return (BEGAN.name in record.open_alerts) != (topic == BEGAN.topic)
        if ".destination." not in topic:
            return False
        is_unknown = "*" in record.open_alerts
        open_topics = {kind.topic for kind in KINDS if kind.name in record.open_alerts}
        open_topics.discard(BEGAN.topic)
        if topic.endswith(".recovered"):
            return is_unknown or any(map(self._pagers[sink].takes, open_topics))
        return not (is_unknown or topic in open_topics)

    def split_blocked(
        self, events: list[Event], record: Record
    ) -> tuple[list[Event], list[EventRef]]:
        """Splits an entry's events into those to send now, and alerts that must wait for others."""
        sendable = []
        blocked = []
        blocked_kinds = dict(record.blocked_sinks)
        for event in events:
            ref = event.ref
            if ref.kind != ATTEMPT and ref.sink in self._ordered:
                kinds = blocked_kinds.get(ref.sink, 0)
                if ref.kind & kinds:
                    blocked.append(ref)
                    continue
                if not ref.kind & WIDESPREAD_BITS:  # One entry's alerts go one at a time too.
                    blocked_kinds[ref.sink] = kinds | ~WIDESPREAD_BITS
            sendable.append(event)
        return sendable, blocked

    def _match(self, topic: str, tenant_id: str, destination_id: str) -> list[str]:
        sinks = []
        matched = False
        for route in self._routes[topic]:
            is_superseded = route.fallback and matched
            if is_superseded and not (route.is_for_people and topic in WIDESPREAD_TOPICS):
                continue
            if route.everyone or (route.tenant(tenant_id) and route.destination(destination_id)):
                sinks.append(route.sink)
                matched |= not route.fallback
        return sinks

    def _pack_all(
        self,
        entry: Entry,
        tag: DeliveryTag,
        key: str,
        record: Record,
        plan: list[tuple[_Raised, list[str]]],
        tries: int,
    ) -> list[Event]:
        if when := disabled_at(record.raised):
            entry = as_disabled(entry, when)
        count = sum(len(sinks) for _, sinks in plan)
        time = format_ms(record.at)
        events = []
        for raised, sinks in plan:
            ref = EventRef(
                tag,
                key,
                count,
                "",
                raised.kind,
                tries,
                subject_of(entry),
                bool(record.raised),
                self._partition,
            )
            events += self._pack(entry, ref, sinks, raised.topic, time, raised.details)
        return events

    def _pack(
        self,
        entry: Entry,
        ref: EventRef,
        sinks: list[str],
        topic: str,
        time: str,
        details: Details | None = None,
    ) -> list[Event]:
        """Returns one event for each sink. `ref` is complete but for the sink."""
        if not sinks:
            return []
        id_ = event_id(ref.key, ref.kind)
        plain = self._envelopes.build(entry, id_, topic, time, details)
        events: list[Event] = []
        redacted: dict[tuple[str, ...], bytes] = {}  # Sinks that redact alike share a copy.
        for sink in sinks:
            if events:
                ref = replace(ref)
            ref.sink = sink
            if (paths := self._redact.get(sink)) and paths not in redacted:
                redacted[paths] = redact(plain, [path.split(".") for path in paths])
            body = redacted[paths] if paths else plain
            size = len(body) + 1
            weight = size if size > entry.size else entry.size  # This is quicker than max().
            events.append(Event(ref, id_, body, size, weight))
        return events
