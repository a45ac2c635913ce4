"""A node's lease: its claim on the entries that it has read."""

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.survey import FORMAT, NodeInfo


class Renewal(Struct):
    now_ms: int
    pending: int  # what Redis believes this node to hold
    taken: int
    taken_over: dict[str, int]  # by dead node, the entries that are this node's now


class Lease:
    def __init__(self, broker: Broker, info: NodeInfo) -> None:
        self._broker, self._info = broker, info
        self._joined = False

    def renew(self, *, take_over: bool) -> Renewal:
        """Raises FencedError if the lease was lost since the last call."""
        args = {
            "join": not self._joined,
            "format": FORMAT,
            "info": self._info,
            "ttl": round(self._broker.settings.visibility_timeout * 1000),
            "take_over": take_over,
        }
        now_ms, pending, taken, rows = self._broker.run("nodes/renew", args)
        self._joined = True
        return Renewal(now_ms, pending, taken, {name.decode(): count for name, count in rows})

    def leave(self) -> None:
        self._broker.run("nodes/leave", {})
