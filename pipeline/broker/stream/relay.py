"""A source's side of the stream: it adds working copies, and hears what became of them."""

from collections.abc import Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.replication import Replication
from pipeline.broker.script import Fields, Script
from pipeline.flow.relay import Receipt
from pipeline.flow.replicas import Replicas


class _Added(Fields):
    ids: list[str]


class _HearArgs(Fields):
    heard: list[str]
    audited: list[str]
    most: str
    rejects: bool
    awaits_replicas: bool
    replicas: int | None = None


class News(Fields):
    waiting_bytes: int
    is_full: bool  # past the bound with entries that cannot be rejected, so the source must pause
    replicas: int  # as a source last counted them
    receipts: dict[str, Receipt] = {}  # by message id
    lost: list[str] = []  # those of the audited that are gone without one


_RELAY = Script("stream/relay.lua", Fields, _Added, "adds")
_HEAR = Script("stream/hear.lua", _HearArgs, News)


def relay(broker: Broker, bodies: Sequence[bytes]) -> list[str]:
    """Returns the ids of the working copies."""
    return _RELAY.run(broker, Fields(), bodies).ids


class Receipts:
    def __init__(self, broker: Broker, max_waiting_bytes: int, *, awaits_replicas: bool) -> None:
        self._broker, self._most = broker, str(max_waiting_bytes)
        self._replication = Replication(broker) if awaits_replicas else None
        self._heard: list[str] = []

    @property
    def replicas(self) -> Replicas | None:
        """As last counted, if it awaits them."""
        return self._replication.replicas if self._replication else None

    def hear(self, audited: list[str], now: float, *, rejects: bool) -> News:
        """Receipts that the replicas lack stay in Redis, so a failover takes them with it."""
        replication, known = self._replication, self.replicas.known if self.replicas else None
        args = _HearArgs(self._heard, audited, self._most, rejects, bool(replication), known)
        news = _HEAR.run(self._broker, args)
        if replication and not replication.has_caught_up(news.replicas, now):
            news.receipts = {}
        self._heard = list(news.receipts)
        return news
