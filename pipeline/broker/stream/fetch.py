"""Fetches messages by id, whoever has read them."""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Request, Script

_PAGE = 1000
_PAGE_BYTES = 4 * 2**20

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
