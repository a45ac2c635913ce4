"""The design that logmq replaces: save a batch, then judge and send each entry in order.

It is built from logmq's own parts, so the design is the only difference.
"""

import select
import sys
import time
from pathlib import Path

from pipeline.broker.connection import Broker
from pipeline.broker.health.judge import Judge
from pipeline.entry.parsing import entry_key, parse
from pipeline.events.routing import Router
from pipeline.flow.fanin import Settlement
from pipeline.flow.work import Ack, DeliveryTag
from pipeline.settings.load import load
from tests.support.broker import read, settle, take_lease


def main(config):
    settings = load(config, {})
    Path(settings.state_dir).mkdir()
    broker = Broker(settings.redis, settings.broker, "loop")
    store = settings.mode.store.open_writer()
    take_lease(broker)
    judge = Judge(broker, settings.alerts)
    router = Router(settings.sinks, "")
    transport = settings.sinks[0].open(1)
    while (page := read(broker, settings.batch.size)).messages:
        entries = [parse(message.body, message.id, message.taken_ms) for message in page.messages]
        store.save(entries)
        for entry in entries:
            key = entry_key(entry.tenant_id, entry.attempt_id)
            for event in router.events_for(entry, key, judge.judge([entry], [key]).get(0)):
                transport.start([[event]], time.monotonic())
                while not transport.collect(time.monotonic()):
                    select.select([transport], [], [], 0.1)
            settle(broker, Settlement([Ack(DeliveryTag(entry.message_id), key)]))


main(Path(sys.argv[1]))
