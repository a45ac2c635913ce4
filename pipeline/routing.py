"""Which sinks get which of an entry's events, and in what form."""

import fnmatch
import re
from collections.abc import Callable, Sequence

from pipeline import events, rawjson
from pipeline.entry import SEPARATOR, Entry
from pipeline.record import Record
from pipeline.settings.schema import Sink
from pipeline.timestamps import message_ms
from pipeline.work import Label, Parcel, Retry

_ATTEMPT_ONLY = (events.ATTEMPT,)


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
        self._redact = {sink.name: [path.split(".") for path in sink.redact] for sink in sinks}
        ordered = sorted(sinks, key=lambda sink: sink.fallback)
        self._routes = {
            topic: [_Route(sink) for sink in ordered if matcher(sink.topics)(topic)]
            for topic in events.TOPICS
        }

    def sinks_for(self, topic: str, tenant_id: str, destination_id: str) -> list[str]:
        sinks, matched = [], False
        for route in self._routes[topic]:
            if route.fallback and matched:
                break
            if route.everyone or (route.tenant(tenant_id) and route.destination(destination_id)):
                sinks.append(route.sink)
                matched = not route.fallback
        return sinks

    def first_pass(self, entry: Entry, key: str, record: Record | None) -> list[Parcel]:
        """`record` is None for an entry that raised no alert and has no history."""
        verdict = record.verdict if record else None
        kinds = [events.ATTEMPT, *verdict.alerts()] if verdict else _ATTEMPT_ONLY
        history = record.sinks if record else None
        plan = []
        for kind in kinds:
            topic = events.topic_of(entry, kind)
            sinks = self.sinks_for(topic, entry.tenant_id, entry.destination_id)
            if history:
                sinks = [sink for sink in sinks if sink not in history]
                sinks += [sink for sink, progress in history.items() if progress.owed & kind]
            if sinks:
                plan.append((kind, sinks))
        return self._pack(entry, entry.message_id, key, record, plan, tries=0)

    def retry(self, retry: Retry, entry: Entry) -> list[Parcel]:
        progress = retry.record.sinks[retry.sink]
        kinds = (events.ATTEMPT, *events.ALERT_TOPICS)
        plan = [(kind, [retry.sink]) for kind in kinds if progress.owed & kind]
        return self._pack(entry, retry.ticket, retry.key, retry.record, plan, progress.tries)

    def _pack(
        self,
        entry: Entry,
        ticket: str,
        key: str,
        record: Record | None,
        plan: list[tuple[int, list[str]]],
        tries: int,
    ) -> list[Parcel]:
        taken_ms = record.at if record else message_ms(ticket)
        subject = f"{entry.tenant_id}{SEPARATOR}{entry.destination_id}{SEPARATOR}{entry.attempt_id}"
        parts = 0
        for _, sinks in plan:
            parts += len(sinks)
        parcels = []
        for kind, sinks in plan:
            event_id = events.event_id(key, kind)
            verdict = record.verdict if record else None
            plain = self._envelopes.build(entry, event_id, kind, taken_ms, verdict)
            for sink in sinks:
                paths = self._redact.get(sink)
                body = rawjson.redact(plain, paths) if paths else plain
                label = Label(ticket, key, parts, sink, kind, tries, subject)
                parcels.append(Parcel(label, event_id, body, len(body) + 1))
        return parcels


def whole_label(retry: Retry) -> Label:
    """One label that stands for all that a retry owes its sink."""
    progress = retry.record.sinks[retry.sink]
    return Label(retry.ticket, retry.key, 1, retry.sink, progress.owed, progress.tries, "")
