"""The latest alerts that were raised. judge.lua adds them, in the step that records the verdict."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.entry.parsing import split_ids
from pipeline.entry.times import message_time
from pipeline.events.envelope import topic_of_id

KEPT = 100_000
_PAGE = 1000


class RaisedAlert(Struct):
    id: str
    time: str
    topic: str
    tenant_id: str
    destination_id: str
    attempt_id: str


def newest_first(
    broker: Broker, since_ms: int = 0, before: str = ""
) -> Iterator[tuple[str, RaisedAlert]]:
    """Each with its place in the history, such as `before` is."""
    while before != "0-0":
        with broker.commands() as client:
            last = f"({before}" if before else "+"
            page = client.xrevrange(_key(broker), last, max(0, since_ms), count=_PAGE)
        for place, fields in page:
            before = place.decode()
            id_ = fields[b"event"].decode()
            time = message_time(before)
            ids = split_ids(fields[b"subject"].decode())
            yield before, RaisedAlert(id_, time, topic_of_id(id_) or "", *ids)
        if len(page) < _PAGE:
            return


def erase(broker: Broker, tenant_id: str) -> int:
    places = [place for place, alert in newest_first(broker) if alert.tenant_id == tenant_id]
    for first in range(0, len(places), _PAGE):
        with broker.commands() as client:
            client.xdel(_key(broker), *places[first : first + _PAGE])
    return len(places)


def _key(broker: Broker) -> str:
    return f"{broker.prefix}alerts"
