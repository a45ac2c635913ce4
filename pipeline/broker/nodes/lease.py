"""A node's lease: its claim on the entries that it has read."""

from msgspec import Struct

from pipeline.broker.connection import FORMAT, Broker
from pipeline.broker.script import Fields, Script

# The sinks of a node that has gone still count for as long as a lease, and at least for a restart.
_LEAST_SPARE_MS = 10_000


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


class Renewal(Fields):
    now_ms: int
    pending: int  # what Redis believes this node to hold
    taken: int  # and the retries that it believes it to have taken
    erased_at: int  # the time of the latest erasure
    any_dead: bool
    any_switches: bool
    new_peers: dict[str, list[str]] = {}  # by node, all that it had pending


class _DepartureArgs(Fields):
    ttl_ms: int
    spare_ms: int


class Takeover(Fields):
    entries: dict[str, int] = {}  # by dead node, how many are this node's now
    trimmed: list[str] = []  # those of them that someone had removed from the stream


_RENEW = Script("nodes/renew.lua", _RenewArgs, Renewal)
_TAKE_OVER = Script("nodes/take_over.lua", _DepartureArgs, Takeover, once=True)
_LEAVE = Script("nodes/leave.lua", _DepartureArgs, Fields)


class Lease:
    def __init__(self, broker: Broker, info: NodeInfo) -> None:
        self._broker = broker
        self._info = info
        self._ttl_ms = round(broker.settings.visibility_timeout * 1000)
        self._departure = _DepartureArgs(self._ttl_ms, max(self._ttl_ms, _LEAST_SPARE_MS))
        self._joined = False

    def renew(self) -> Renewal:
        """Raises FencedError if the lease was lost since the last call."""
        args = _RenewArgs(not self._joined, FORMAT, self._info, self._ttl_ms)
        renewal = _RENEW.run(self._broker, args)
        self._joined = True
        return renewal

    def take_over(self) -> Takeover:
        return _TAKE_OVER.run(self._broker, self._departure)

    def leave(self) -> None:
        _LEAVE.run(self._broker, self._departure)
