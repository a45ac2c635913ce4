"""A node's lease, which is its claim on the entries that it has read."""

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.script import Done, Fields, Request, Script

# Raise this when a release can no longer share a stream with running nodes of the one before.
PROTOCOL = 1


class NodeInfo(Struct):
    """What a lease says. A killed node of any earlier release may have left one behind."""

    pid: int
    # These two are equal on nodes that save to the same store, and that judge by the same rules.
    store: str
    rules: str
    # This is a set. As a list, Lua would turn it into an object when it is empty.
    sinks: dict[str, bool]
    has_source: bool = False
    keeps_order: bool = False
    version: str = ""
    protocol: int = 0
    # The node has read about so many entries of this stream in the last minute.
    recent: int = 0
    # Redis sets these two, in ms.
    renewed: int = 0
    expires: int = 0


class Renewal(Fields):
    now_ms: int
    # Redis believes that this node holds so many pending messages, and so many retries.
    pending: int
    retries: int
    latest_erasure_ms: int
    has_dead_nodes: bool
    has_changes: bool
    # Acked messages are being kept for another group.
    has_kept: bool
    # By node that has just become a peer, this has the ids of all its pending messages.
    new_peers: dict[str, list[str]] = {}


class RenewLease(Request):
    """Takes the lease if the node `joins`. Otherwise raises FencedError if the lease is gone."""

    joins: bool
    info: NodeInfo
    lease_ms: int

    def run(self, broker: Broker) -> Renewal:
        return _RENEW.run(broker, self)


class Takeover(Fields):
    entries_by_node: dict[str, int] = {}
    # Someone had deleted these messages of the dead nodes from the stream.
    trimmed_ids: list[str] = []


class TakeOver(Request):
    lease_ms: int
    # For this long, the sinks of a node that has gone still count as configured.
    sinks_ttl_ms: int

    def run(self, broker: Broker) -> Takeover:
        return _TAKE_OVER.run(broker, self)


class Leave(Request):
    sinks_ttl_ms: int

    def run(self, broker: Broker) -> Done:
        return _LEAVE.run(broker, self)


_RENEW = Script("broker.nodes.renew", RenewLease, Renewal)
_TAKE_OVER = Script("broker.nodes.take_over", TakeOver, Takeover, once=True)
_LEAVE = Script("broker.nodes.leave", Leave, Done)
