"""Puts entries on the stream."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.replication import Replication
from pipeline.broker.script import Fields, Script
from pipeline.common.groups import group_by
from pipeline.entry.credentials import strip
from pipeline.entry.partition import MAIN, partition_of_body

_CHUNK_ENTRIES = 1000
_CHUNK_BYTES = 4 * 2**20


class _Publish(Fields):
    max_backlog: int | None = None


class Published(Fields):
    added: bool
    # The stream has so many unfinished entries now.
    unfinished: int


_PUBLISH = Script("broker.stream.publish", _Publish, Published, "adds")


def publish(broker: Broker, bodies: Sequence[bytes], max_backlog: int | None = None) -> Published:
    """Adds all the bodies, or none if the stream has more than `max_backlog` unfinished entries."""
    stripped = [strip(body) for body in bodies]
    return _PUBLISH.run(broker, _Publish(max_backlog=max_backlog), stripped)


def publish_to_partitions(replication: Replication, bodies: Sequence[bytes]) -> None:
    """Adds each body to its partition, and waits for the replicas."""
    for partition, own in by_partition(bodies, replication.broker.settings.partitions).items():
        publish(replication.at(partition).broker, own)
        replication.at(partition).confirm()


def by_partition(bodies: Sequence[bytes], count: int) -> dict[int, list[bytes]]:
    if count == 1:
        return {MAIN: list(bodies)}
    return group_by(bodies, lambda body: partition_of_body(body, count))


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
