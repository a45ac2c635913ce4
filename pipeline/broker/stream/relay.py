"""A source's side of the stream: it adds working copies, and hears what became of them."""

from collections.abc import Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.replication import Replication
from pipeline.broker.script import Fields, Script
from pipeline.entry.credentials import strip
from pipeline.flow.relay import Receipt


class _Added(Fields):
    ids: list[str]


class _HearArgs(Fields):
    heard: list[str]
    audited: list[str]
    overdue: list[str]
    most: str
    rejects: bool
    last_overdue: str | None = None


class News(Fields):
    waiting_bytes: int
    dead_bytes: int  # of those
    is_full: bool  # past the bound with entries that cannot be rejected, so the source must pause
    has_unread: bool  # whether a message that was acked as overdue has yet to enter a window
    receipts: dict[str, Receipt] = {}  # by message id
    lost: list[str] = []  # those of the audited that are gone without one
    kept: list[str] = []  # those of the overdue that Redis has, and will now never give back


_RELAY = Script("stream/relay.lua", Fields, _Added, "adds", once=True)
_HEAR = Script("stream/hear.lua", _HearArgs, News)


def relay(broker: Broker, bodies: Sequence[bytes]) -> list[str]:
    """Returns the ids of the working copies."""
    return _RELAY.run(broker, Fields(), [*map(strip, bodies)]).ids


class Receipts:
    def __init__(self, broker: Broker, max_waiting_bytes: int, *, awaits_replicas: bool) -> None:
        self._broker = broker
        self._most = str(max_waiting_bytes)
        self.replication = Replication(broker, is_allowed=awaits_replicas)
        self._heard: list[str] = []
        self._last_overdue: str | None = None

    def hear(self, audited: list[str], overdue: list[str], *, rejects: bool) -> News:
        """Receipts that the replicas lack stay in Redis, so a failover takes them with it."""
        last = overdue[-1] if overdue else self._last_overdue
        self._last_overdue = last
        args = _HearArgs(self._heard, audited, overdue, self._most, rejects, last)
        news = _HEAR.run(self._broker, args)
        if not self.replication.has_caught_up():
            news.receipts = {}
            news.kept = []
        self._heard = list(news.receipts)
        if not news.has_unread:
            self._last_overdue = None
        return news
