"""A node's lease: its claim on the entries that it has read."""

from msgspec import Struct

from pipeline.broker.connection import FORMAT, Broker
from pipeline.broker.script import Fields, Script


class NodeInfo(Struct):
    pid: int
    store: str  # equal on nodes that save to the same place
    rules: str  # equal on nodes with the same alert rules
    sinks: dict[str, bool]  # a set; Lua would turn an empty list into an object
    expires: int = 0
    has_source: bool = False
    version: str = ""  # The first release does not say.
    keeps_order: bool = False
    renewed: int = 0


class _RenewArgs(Fields):
    join: bool
    format: str
    info: NodeInfo
    ttl_ms: int
    take_over: bool


class Renewal(Fields):
    now_ms: int
    pending: int  # what Redis believes this node to hold
    taken: int  # and the retries that it believes it to have taken
    erased_at: int  # the time of the latest erasure
    taken_over: dict[str, int] = {}  # by dead node, the entries that are this node's now
    trimmed: list[str] = []  # those of them that someone had removed from the stream
    new_peers: dict[str, list[str]] = {}  # by node, all that it had pending


_RENEW = Script("nodes/renew.lua", _RenewArgs, Renewal)
_LEAVE = Script("nodes/leave.lua", Fields, Fields)


class Lease:
    def __init__(self, broker: Broker, info: NodeInfo) -> None:
        self._broker, self._info = broker, info
        self._joined = False

    def renew(self, *, take_over: bool) -> Renewal:
        """Raises FencedError if the lease was lost since the last call."""
        ttl_ms = round(self._broker.settings.visibility_timeout * 1000)
        args = _RenewArgs(not self._joined, FORMAT, self._info, ttl_ms, take_over)
        renewal = _RENEW.run(self._broker, args)
        self._joined = True
        return renewal

    def leave(self) -> None:
        _LEAVE.run(self._broker, Fields())
