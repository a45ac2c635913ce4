"""Puts entries on the stream."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.broker.connection import Broker

_CHUNK_ENTRIES, _CHUNK_BYTES = 1000, 4 * 2**20


def publish(broker: Broker, bodies: Sequence[bytes], max_backlog: int | None = None) -> bool:
    """Adds all the bodies, or none if the stream holds more than `max_backlog` unfinished."""
    args = {} if max_backlog is None else {"max_backlog": max_backlog}
    return bool(broker.run("stream/publish", args, bodies))


def in_chunks(bodies: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Groups bodies so that one call does not hold Redis for long."""
    chunk: list[bytes] = []
    size = 0
    for body in bodies:
        chunk.append(body)
        size += len(body)
        if len(chunk) == _CHUNK_ENTRIES or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
