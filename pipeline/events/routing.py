"""Which sinks get which of an entry's events, and in what form."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from pipeline.entry.parsing import SEPARATOR, Entry
from pipeline.entry.times import format_ms, message_ms
from pipeline.events import envelope as events
from pipeline.events.redaction import redact
from pipeline.flow.record import Record
from pipeline.flow.work import Label, Parcel, Retry
from pipeline.settings.schema import Sink


def matcher(globs: Sequence[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


class _Route:
    def __init__(self, sink: Sink) -> None:
        self.sink, self.fallback = sink.name, sink.fallback
        self.everyone = "*" in sink.tenants and "*" in sink.destinations
        self.tenant, self.destination = matcher(sink.tenants), matcher(sink.destinations)


class Router:
    def __init__(self, sinks: Sequence[Sink], deployment_id: str) -> None:
        self._envelopes = events.Envelopes(deployment_id)
        self._redact = {
            sink.name: [path.split(".") for path in sink.redact] for sink in sinks if sink.redact
        }
        ordered = sorted(sinks, key=lambda sink: sink.fallback)
        self._routes = {
            topic: [_Route(sink) for sink in ordered if matcher(sink.topics)(topic)]
            for topic in events.TOPICS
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

    def first_pass(self, entry: Entry, key: str, record: Record | None) -> list[Parcel]:
        """`record` is None for an entry that raised no alert and has no history."""
        if record is None:
            topic = events.TOPICS[entry.failed]
            sinks = self.sinks_for(topic, entry)
            label = Label(entry.message_id, key, len(sinks), "", events.ATTEMPT, 0, _subject(entry))
            return self._pack(entry, label, sinks, topic, format_ms(message_ms(entry.message_id)))
        plan = {}
        for kind in (events.ATTEMPT, *(record.verdict.alerts() if record.verdict else ())):
            routed = self.sinks_for(events.topic_of(entry, kind), entry)
            plan[kind] = [sink for sink in routed if sink not in record.sinks]
            plan[kind] += [sink for sink, progress in record.sinks.items() if progress.owed & kind]
        return self._pack_all(entry, entry.message_id, key, record, plan, tries=0)

    def retry(self, retry: Retry, entry: Entry) -> list[Parcel]:
        progress = retry.record.sinks[retry.sink]
        kinds = (events.ATTEMPT, *events.ALERT_TOPICS)
        plan = {kind: [retry.sink] for kind in kinds if progress.owed & kind}
        return self._pack_all(entry, retry.ticket, retry.key, retry.record, plan, progress.tries)

    def _match(self, topic: str, tenant_id: str, destination_id: str) -> list[str]:
        sinks, matched = [], False
        for route in self._routes[topic]:
            if route.fallback and matched:
                break
            if route.everyone or (route.tenant(tenant_id) and route.destination(destination_id)):
                sinks.append(route.sink)
                matched = not route.fallback
        return sinks

    def _pack_all(
        self,
        entry: Entry,
        ticket: str,
        key: str,
        record: Record,
        plan: dict[int, list[str]],
        tries: int,
    ) -> list[Parcel]:
        parts, time, parcels = sum(map(len, plan.values())), format_ms(record.at), []
        for kind, sinks in plan.items():
            label = Label(ticket, key, parts, "", kind, tries, _subject(entry))
            extra = events.extra_fields(kind, record.verdict)
            parcels += self._pack(entry, label, sinks, events.topic_of(entry, kind), time, extra)
        return parcels

    def _pack(
        self,
        entry: Entry,
        label: Label,
        sinks: list[str],
        topic: str,
        time: str,
        extra: bytes = b"",
    ) -> list[Parcel]:
        """One event for each of `sinks`. `label` lacks only the sink."""
        if not sinks:
            return []
        event_id = events.event_id(label.key, label.kind)
        plain = self._envelopes.build(entry, event_id, topic, time, extra)
        parcels: list[Parcel] = []
        for sink in sinks:
            if parcels:
                label = replace(label)
            label.sink = sink
            body = redact(plain, self._redact[sink]) if sink in self._redact else plain
            size = len(body) + 1
            parcels.append(Parcel(label, event_id, body, size, max(size, entry.size)))
        return parcels


def _subject(entry: Entry) -> str:
    return f"{entry.tenant_id}{SEPARATOR}{entry.destination_id}{SEPARATOR}{entry.attempt_id}"


def whole_label(retry: Retry) -> Label:
    """One label that stands for all that a retry owes its sink."""
    progress = retry.record.sinks[retry.sink]
    return Label(retry.ticket, retry.key, 1, retry.sink, progress.owed, progress.tries, "")
