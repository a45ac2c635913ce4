"""Enablings and disablings that wait to be logged. logmq's own disabling is logged as its alert."""

from typing import Literal

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.entry.parsing import split_ids


class Switch(Fields):
    id: str
    subject: str  # the destination
    what: Literal["enabled", "disabled"]
    by: str


class _Reply(Fields):
    switches: list[Switch] = []


_TAKE = Script("ledger/take_switches.lua", Fields, _Reply, once=True)


def take(broker: Broker) -> list[Switch]:
    return _TAKE.run(broker, Fields()).switches


def erase(broker: Broker, tenant_id: str) -> None:
    with broker.commands() as client:
        rows = client.xrange(key := f"{broker.prefix}switches")
        if own := [id_ for id_, f in rows if split_ids(f[b"subject"].decode())[0] == tenant_id]:
            client.xdel(key, *own)
