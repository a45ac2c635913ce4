"""Lists the latest alerts. judge.lua adds each in the step that records its verdict."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.entry.parsing import split_ids
from pipeline.entry.times import message_time
from pipeline.events.envelope import topic_of_id

MAX_LENGTH = 100_000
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
    """Yields each alert with its position, which a later call can take as `before`."""
    while before != "0-0":
        with broker.commands() as client:
            last = f"({before}" if before else "+"
            page = client.xrevrange(f"{broker.prefix}alerts", last, max(0, since_ms), count=_PAGE)
        for position, fields in page:
            before = position.decode()
            id_ = fields[b"event"].decode()
            ids = split_ids(fields[b"subject"].decode())
            yield before, RaisedAlert(id_, message_time(before), topic_of_id(id_) or "", *ids)
        if len(page) < _PAGE:
            return
