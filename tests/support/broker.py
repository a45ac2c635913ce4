"""The stages' dealings with the broker, one step at a time."""

import itertools
import time

import msgspec

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.health.judge import Judge
from pipeline.broker.nodes.lease import NodeInfo, RenewLease
from pipeline.broker.parking.retries import TakeRetries
from pipeline.broker.stream.read import FIRST_PENDING, ReadStream
from pipeline.entry.parsing import entry_key, parse
from pipeline.flow.fanin import Settlement, Update
from pipeline.flow.retry_window import Wanted
from pipeline.flow.work import DeliveryTag
from pipeline.stages.collector.settling import Settling
from tests.support.entries import to_bytes
from tests.support.model import alert_of

PLENTY = Wanted(100, 10**9)
_serials = itertools.count()


def take_lease(broker, *sinks, keeps_order=False):
    info = NodeInfo(1, "", "", dict.fromkeys(sinks, True), keeps_order=keeps_order)
    lease_ms = round(broker.settings.visibility_timeout * 1000)
    RenewLease(joins=True, info=info, lease_ms=lease_ms).run(broker)


def read(broker, count, window_bytes=10**9, after=None):
    settings = broker.settings
    request = ReadStream(count, window_bytes, window_bytes, settings.max_entry_bytes, True, after)
    return request.run(broker)


def settle(broker, settlement, has_ordered_sinks=False):
    settling = Settling(settlement, broker.settings.dedup_ms, has_ordered_sinks)
    while request := settling.next_request():
        settling.note_reply(request.run(broker))
    return settling.total


def read_and_judge(broker, count=100, alerts=None, ordered=()):
    """Returns each message's tag, record key and finding."""
    messages = read(broker, count, after=FIRST_PENDING).messages + read(broker, count).messages
    entries = [parse(m.body, m.id, m.taken_ms) for m in messages]
    keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
    found = Judge(broker, alerts or AlertSettings(), ordered).judge(entries, keys)
    return [(DeliveryTag(m.id), keys[index], found.get(index)) for index, m in enumerate(messages)]


def take_page(broker, sink, wanted=PLENTY, **options):
    return TakeRetries(sink, str(next(_serials)), wanted, **options).run(broker)


def take(broker, sink, wanted=PLENTY, **options):
    return take_page(broker, sink, wanted, **options).retries


def end(broker, tag, key, delay=None, **sinks):
    delays = {} if delay is None else dict.fromkeys(sinks, delay)
    return settle(broker, Settlement(updates=[Update(tag, key, sinks, delays)]))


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
