"""Fetches messages by id, whoever has read them."""

from collections.abc import Sequence
from itertools import islice

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script

_PAGE = 1000
_PAGE_BYTES = 4 * 2**20

MessageFields = dict[bytes, bytes]


class _Args(Fields):
    ids: Sequence[str]
    bytes: int


class _Reply(Fields):
    lengths: list[int]  # for each message, how many of the bodies are its names and values


_FETCH = Script("stream/fetch.lua", _Args, _Reply, "reads")


def fetch(broker: Broker, ids: Sequence[str]) -> dict[str, MessageFields]:
    """As many as make a page, from the first. A message that is gone has no fields."""
    reply, bodies = _FETCH.run_for_bodies(broker, _Args(ids[:_PAGE], _PAGE_BYTES))
    fields = zip(bodies[::2], bodies[1::2], strict=True)
    lengths = zip(ids, reply.lengths, strict=False)
    return {id_: dict(islice(fields, length // 2)) for id_, length in lengths}
