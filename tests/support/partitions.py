"""What a sender or an operator knows of partitions."""

import zlib

from tests.support.entries import make, to_bytes
from tests.support.waiting import eventually

STREAMS = ["logmq", *(f"logmq.{number}" for number in range(4))]


def partition_of(entry, count):
    """This is the manual's formula, and not logmq's own code."""
    attempt = entry["attempt"]
    return zlib.crc32(f"{attempt['tenant_id']}\t{attempt['destination_id']}".encode()) % count


def publish_to_partitions(client, entries, count):
    with client.pipeline() as pipe:
        for entry in entries:
            pipe.xadd(f"logmq.{partition_of(entry, count)}", {"body": to_bytes(entry)})
        pipe.execute()


def unfinished(client):
    """Counts the messages on every stream, and the rows that wait to be moved between them."""
    patterns = ["logmq", "logmq.*", "*:transfers:*"]
    with client.pipeline() as pipe:
        for key in {key for pattern in patterns for key in client.keys(pattern)}:
            pipe.xlen(key)
        return sum(pipe.execute())


def await_finished(service):
    def is_finished():
        (status,) = service.json("status")
        return not (status["backlog"] or status["pending"])

    eventually(is_finished)


def with_partitions(service, count):
    service.set(broker=service.table["broker"] | {"partitions": count})
    return service


def add_another_group(redis):
    for stream in STREAMS:
        redis.client.xgroup_create(stream, "audit", mkstream=True)


def leavers(count, start=0):
    return [make(n, "success", tenant="leaver", to=f"d{n}") for n in range(start, start + count)]
