"""The stages' dealings with the broker, one step at a time."""

from pipeline.alerts.rules import AlertSettings
from pipeline.broker.ledger.judge import Judge
from pipeline.broker.stream.parked import ParkedEntries
from pipeline.broker.stream.read import StreamReader
from pipeline.broker.stream.settle import settle
from pipeline.entry.parsing import entry_key, parse
from pipeline.flow.fanin import Pass, Settlement
from pipeline.flow.parked import Wanted
from pipeline.flow.work import Ticket

PLENTY = Wanted(100, 10**9)


def read_and_judge(broker, count=100, alerts=None, ordered=()):
    """Returns each message's ticket, record key and finding."""
    reader = StreamReader(broker)
    messages = [m for _ in range(2) for m in reader.read(count, 10**9, 10**9).messages]
    entries = [parse(m.body, m.id, m.taken_ms) for m in messages]
    keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
    found = Judge(broker, alerts or AlertSettings(), ordered).judge(entries, keys)
    return [(Ticket(m.id), keys[index], found.get(index)) for index, m in enumerate(messages)]


def take(broker, sink, wanted=PLENTY):
    return list(ParkedEntries(broker, sink).take(wanted).items.values())


def end(broker, ticket, key, delay=None, **sinks):
    delays = {} if delay is None else dict.fromkeys(sinks, delay)
    return settle(broker, Settlement(passes=[Pass(ticket, key, sinks, delays)]))
