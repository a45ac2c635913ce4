"""The stages' dealings with the broker, one step at a time."""

import time

import msgspec

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.ledger.destinations import Destinations
from pipeline.broker.ledger.judge import Judge
from pipeline.broker.stream.parked import ParkedEntries
from pipeline.broker.stream.read import StreamReader
from pipeline.broker.stream.settle import settle
from pipeline.entry.parsing import entry_key, parse
from pipeline.flow.fanin import Pass, Settlement
from pipeline.flow.parked import Wanted
from pipeline.flow.work import DeliveryTag
from tests.support.entries import to_bytes
from tests.support.model import alert_of

PLENTY = Wanted(100, 10**9)


def read_and_judge(broker, count=100, alerts=None, ordered=()):
    """Returns each message's tag, record key and finding."""
    reader = StreamReader(broker)
    messages = [m for _ in range(2) for m in reader.read(count, 10**9, 10**9).messages]
    entries = [parse(m.body, m.id, m.taken_ms) for m in messages]
    keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
    found = Judge(broker, alerts or AlertSettings(), ordered).judge(entries, keys)
    return [(DeliveryTag(m.id), keys[index], found.get(index)) for index, m in enumerate(messages)]


def take(broker, sink, wanted=PLENTY):
    return list(ParkedEntries(broker, sink).take(wanted).items.values())


def end(broker, tag, key, delay=None, **sinks):
    delays = {} if delay is None else dict.fromkeys(sinks, delay)
    return settle(broker, Settlement(passes=[Pass(tag, key, sinks, delays)]))


def judge(broker, entries, **rules):
    """Each entry's alerts, in the model's form."""
    now = int(time.time() * 1000)
    parsed = [parse(to_bytes(e), f"1-{e['attempt']['id']}", now) for e in entries]
    found = Judge(broker, msgspec.convert(rules, AlertSettings)).judge(
        parsed, [entry_key(e.tenant_id, e.attempt_id) for e in parsed]
    )
    alerts = [[] for _ in entries]
    for index, record in found.items():
        for alert in record.verdict:
            alerts[index].append(alert_of({"topic": alert.kind.topic, "data": alert.details}))
    return alerts


def streaks(broker, **rules):
    return {
        d.destination_id: d.failures
        for d in Destinations(broker, msgspec.convert(rules, AlertSettings)).scan()
        if d.failures
    }
