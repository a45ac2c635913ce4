"""Says which partition a destination belongs to. Senders use the same formula."""

from collections.abc import Sequence
from zlib import crc32

from pipeline.entry.malformed import identify
from pipeline.entry.parsing import split_ids

# This number stands for the main stream, `broker.stream` itself. With one partition, every entry is
# there. With more, the main stream only passes entries on, and has the state that they all share.
MAIN = -1


def partition_of(tenant_id: str, destination_id: str, count: int) -> int:
    return crc32(f"{tenant_id}\t{destination_id}".encode()) % count if count > 1 else MAIN


def partition_of_key(key: str, count: int) -> int:
    """Takes a `destination_key`, or a subject."""
    tenant_id, destination_id, *_ = split_ids(key)
    return partition_of(tenant_id, destination_id, count)


def partition_of_body(body: bytes, count: int) -> int:
    """Returns MAIN for a body that names no destination."""
    ids = identify(body) if count > 1 else {}
    if "tenant_id" not in ids or "destination_id" not in ids:
        return MAIN
    return partition_of(ids["tenant_id"], ids["destination_id"], count)


def all_partitions(count: int) -> Sequence[int]:
    """Returns the numbers of the streams that destinations belong to."""
    return range(count) if count > 1 else [MAIN]


def all_streams(count: int) -> list[int]:
    """Returns the number of the main stream, and then those of the partitions."""
    return list(dict.fromkeys([MAIN, *all_partitions(count)]))


def name_partition(partition: int) -> str:
    return "the main stream" if partition == MAIN else f"partition {partition}"
