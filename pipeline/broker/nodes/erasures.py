"""Tells the nodes of an erased tenant, and hears when each has let go of its work.

An erasure is kept for good, since a node may be stopped for any time with events in its buffers.
"""

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.events.erasures import Erasure, digest


class _Args(Fields):
    tenant: str


class _Reply(Fields):
    erasure: Erasure


class _HeedArgs(Fields):
    at: int


_HEED = Script("nodes/heed.lua", _HeedArgs, Fields)
_ADD = Script("nodes/add_erasure.lua", _Args, _Reply)


def add(broker: Broker, tenant_id: str) -> Erasure:
    return _ADD.run(broker, _Args(digest(tenant_id))).erasure


def later_than(broker: Broker, at: int) -> list[Erasure]:
    """Oldest first."""
    with broker.commands() as client:
        key = f"{broker.prefix}erasures"
        rows = client.zrange(key, f"({at}", "+inf", byscore=True, withscores=True)
    fields = ((member.decode().split(), int(score)) for member, score in rows)
    return [Erasure(tenant, last_id, score) for (tenant, last_id), score in fields]


def heeded_by(broker: Broker, node: str) -> int:
    """The time of the latest erasure that the node has carried out."""
    with broker.commands() as client:
        return int(client.hget(f"{broker.prefix}heeded", node) or 0)


def note_heeded(broker: Broker, at: int) -> None:
    _HEED.run(broker, _HeedArgs(at))
