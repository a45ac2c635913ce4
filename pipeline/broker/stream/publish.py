"""Puts entries on the stream."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.entry.credentials import strip

_CHUNK_ENTRIES = 1000
_CHUNK_BYTES = 4 * 2**20


class _Publish(Fields):
    max_backlog: int | None = None


class _Reply(Fields):
    added: bool


_PUBLISH = Script("broker.stream.publish", _Publish, _Reply, "adds")


def publish(broker: Broker, bodies: Sequence[bytes], max_backlog: int | None = None) -> bool:
    """Adds all the bodies, or none if the stream has more than `max_backlog` unfinished entries."""
    stripped = [strip(body) for body in bodies]
    return _PUBLISH.run(broker, _Publish(max_backlog=max_backlog), stripped).added


def in_chunks(bodies: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Groups bodies so that one call does not block Redis for long."""
    chunk: list[bytes] = []
    size = 0
    for body in bodies:
        chunk.append(body)
        size += len(body)
        if len(chunk) == _CHUNK_ENTRIES or size >= _CHUNK_BYTES:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk
