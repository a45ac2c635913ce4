"""Fetches messages by id, whoever has read them."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Request, Script

_PAGE = 1000
_PAGE_BYTES = 4 * 2**20
_SCAN_PAGE = 500
# Nothing is known of the messages' sizes before the first page of a scan, so that one is small.
_FIRST_SCAN_PAGE = 8

MessageFields = dict[bytes, bytes]


class _Fetch(Fields):
    ids: Sequence[str]
    bytes: int


class _Reply(Fields):
    # For each message, this says how many of the bodies are its fields' names and values.
    lengths: list[int]


_FETCH = Script("broker.stream.fetch", _Fetch, _Reply, "reads")


def fetch(broker: Broker, ids: Sequence[str]) -> dict[str, MessageFields]:
    """Returns one page of the messages, from the first. One that was deleted has no fields."""
    reply, bodies = _FETCH.run_for_bodies(broker, _Fetch(ids=ids[:_PAGE], bytes=_PAGE_BYTES))
    fields = zip(bodies[::2], bodies[1::2], strict=True)
    lengths = zip(ids, reply.lengths, strict=False)
    return {id_: dict(islice(fields, length // 2)) for id_, length in lengths}


class Fetched(Struct):
    fields_by_id: dict[str, MessageFields]


class FetchMessages(Request):
    ids: list[str]

    def run(self, broker: Broker) -> Fetched:
        return Fetched(fetch(broker, self.ids))


def scan_stream(
    broker: Broker, last_id: str, first: str = "-"
) -> Iterator[dict[str, MessageFields]]:
    """Yields the messages from `first` up to that one, in pages of a few megabytes at most."""
    count = _FIRST_SCAN_PAGE
    while True:
        with broker.commands() as client:
            page = client.xrange(broker.stream, first, last_id, count=count)
        if not page:
            return
        yield {id_.decode(): fields for id_, fields in page}
        largest = max(len(fields.get(b"body", b"")) for _, fields in page)
        first = f"({page[-1][0].decode()}"
        count = min(_SCAN_PAGE, 1 + _PAGE_BYTES // (largest + 1))
