"""Tells the nodes of an erasure through Redis, and hears when each has applied it.

An erasure is kept for good, since a node may be stopped for any time with events in its buffers.
"""

from msgspec import Struct
from msgspec.structs import replace

from pipeline.broker.connection import Broker
from pipeline.broker.script import Done, Fields, Request, Script
from pipeline.erasure.scope import Erasure, hash_tenant


class _Announce(Fields):
    tenant_hash: str


class _Announced(Fields):
    erasure: Erasure


def announce(broker: Broker, tenant_id: str) -> Erasure:
    erasure = _ANNOUNCE.run(broker, _Announce(tenant_hash=hash_tenant(tenant_id))).erasure
    return replace(erasure, partition=broker.partition)


def later_than(broker: Broker, at_ms: int) -> list[Erasure]:
    """Returns the erasures after that time, oldest first."""
    with broker.commands() as client:
        key = f"{broker.prefix}erasures"
        rows = client.zrange(key, f"({at_ms}", "+inf", byscore=True, withscores=True)
    erasures = []
    for member, score in rows:
        tenant_hash, last_id = member.decode().split()
        erasures.append(Erasure(tenant_hash, last_id, int(score), broker.partition))
    return erasures


def confirmed_ms(broker: Broker, node: str) -> int:
    """Returns the time of the latest erasure that the node has applied."""
    with broker.commands() as client:
        return int(client.hget(f"{broker.prefix}heeded", node) or 0)


class NewErasures(Struct):
    erasures: list[Erasure]
    confirmed_ms: int

    @property
    def unconfirmed(self) -> list[Erasure]:
        return [erasure for erasure in self.erasures if erasure.at_ms > self.confirmed_ms]


class ListErasures(Request):
    after_ms: int

    def run(self, broker: Broker) -> NewErasures:
        confirmed = confirmed_ms(broker, broker.node)
        return NewErasures(later_than(broker, self.after_ms), confirmed)


class Confirmed(Struct):
    at_ms: int


class ConfirmErasures(Request):
    at_ms: int

    def run(self, broker: Broker) -> Confirmed:
        _CONFIRM.run(broker, self)
        return Confirmed(self.at_ms)


_ANNOUNCE = Script("erasure.add", _Announce, _Announced)
_CONFIRM = Script("erasure.confirm", ConfirmErasures, Done)
