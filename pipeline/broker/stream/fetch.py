"""Fetches messages by id, whoever has read them."""

from collections.abc import Iterator, Sequence
from itertools import islice

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script

_PAGE, _PAGE_BYTES = 1000, 4 * 2**20

MessageFields = dict[bytes, bytes]


class _Args(Fields):
    ids: Sequence[str]
    bytes: int


class _Reply(Fields):
    lengths: list[int]  # for each message, how many of the bodies are its names and values


_FETCH = Script("stream/fetch.lua", _Args, _Reply, "reads")


def fetch(broker: Broker, ids: Sequence[str]) -> Iterator[dict[str, MessageFields]]:
    """A page at a time, in the order of `ids`. A message that is gone has no fields."""
    while ids:
        reply, bodies = _FETCH.run_for_bodies(broker, _Args(ids[:_PAGE], _PAGE_BYTES))
        fields = zip(bodies[::2], bodies[1::2], strict=True)
        lengths = zip(ids, reply.lengths, strict=False)
        yield {id_: dict(islice(fields, length // 2)) for id_, length in lengths}
        ids = ids[len(reply.lengths) :]
