"""A source's side of the stream: it adds working copies, and hears what became of them."""

from collections.abc import Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.flow.relay import Receipt
from pipeline.flow.replicas import Replicas

# What Receipts calls where Redis can fail over, in the form of `pipeline.broker.server.NEEDED`.
REPLICA_COMMANDS = "role, wait 0 0"
_REPLICA_TIMEOUT_MS = 100


class _Added(Fields):
    ids: list[str]


class _HearArgs(Fields):
    heard: list[str]
    audited: list[str]
    most: str
    rejects: bool


class News(Fields):
    waiting_bytes: int
    is_full: bool  # past the bound with entries that cannot be rejected, so the source must pause
    receipts: dict[str, Receipt] = {}  # by message id
    lost: list[str] = []  # those of the audited that are gone without one


_RELAY = Script("stream/relay.lua", Fields, _Added, "adds")
_HEAR = Script("stream/hear.lua", _HearArgs, News)


def relay(broker: Broker, bodies: Sequence[bytes]) -> list[str]:
    """Returns the ids of the working copies."""
    return _RELAY.run(broker, Fields(), bodies).ids


class Receipts:
    def __init__(self, broker: Broker, max_waiting_bytes: int) -> None:
        self._broker, self._most = broker, str(max_waiting_bytes)
        self._heard: list[str] = []
        self._replicas, self._replicas_of = Replicas(), broker.primary
        self.missing_replicas = 0  # those that the latest receipts were given without

    def hear(self, audited: list[str], now: float, *, rejects: bool) -> News:
        """Receipts that the replicas lack stay in Redis, so a failover takes them with it."""
        self.missing_replicas = 0
        news = _HEAR.run(self._broker, _HearArgs(self._heard, audited, self._most, rejects))
        if self._broker.can_fail_over and not self._is_replicated(now):
            news.receipts = {}
        self._heard = list(news.receipts)
        return news

    def _is_replicated(self, now: float) -> bool:
        heard_from = self._broker.primary
        if heard_from != self._replicas_of:
            self._replicas, self._replicas_of = Replicas(), heard_from
        with self._broker.commands() as client:
            role, _, online, *_ = client.role()
            if self._broker.primary != heard_from or role != b"master":
                return False
            needed = self._replicas.needed(len(online))
            confirmed = client.wait(needed, _REPLICA_TIMEOUT_MS)
        if self._replicas.are_awaited(confirmed, now):
            return False
        self.missing_replicas = max(0, needed - confirmed)
        return True
