"""Names logmq's keys in Redis. On a cluster, a stream's keys are all in its slot."""

import re
from urllib.parse import quote

from msgspec import Struct

from pipeline.broker.address import redis_address
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.section import require
from pipeline.entry.partition import MAIN


class Keys(Struct, frozen=True):
    stream: str
    prefix: str
    dead_stream: str


def name_keys(server: RedisSettings, settings: BrokerSettings, partition: int = MAIN) -> Keys:
    main = _name_main_keys(server, settings)
    if partition == MAIN:
        return main
    stream = f"{main.stream}.{partition}"
    prefix = main.prefix.replace(f"{{{main.stream}}}", f"{{{stream}}}", 1)
    if prefix == main.prefix:
        prefix += f"{partition}:"
    # Scripts declare a stream of dead letters, but a partition sends its own to the main stream's.
    return Keys(stream, prefix, f"{prefix}dead")


def _name_main_keys(server: RedisSettings, settings: BrokerSettings) -> Keys:
    stream = settings.stream
    group = quote(settings.group, safe="")
    if not (server.url and redis_address(server.url).is_cluster):
        return Keys(stream, server.prefix or f"{{{stream}}}:{group}:", f"{stream}:dead")
    require(
        settings.partitions == 1 or not hash_tag(stream),
        "broker.stream: its hash tag would put all of broker.partitions in one slot; remove it",
    )
    tagged = stream if hash_tag(stream) else f"{{{stream}}}"
    tag = hash_tag(stream) or stream
    require(hash_tag(tagged) == tag, "broker.stream: on a cluster, a } must close a hash tag")
    prefix = server.prefix or f"{tagged}:{group}:"
    require(
        hash_tag(prefix) == tag,
        f"redis.prefix: on a cluster, it must have the stream's hash tag, {{{tag}}}",
    )
    return Keys(stream, prefix, f"{tagged}:dead")


def hash_tag(key: str) -> str:
    """Returns the part of a key in braces, which decides its slot, or "" if there is none."""
    match = re.match(r"[^{]*\{([^}]*)\}", key)
    return match[1] if match else ""
