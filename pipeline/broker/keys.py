"""Names logmq's keys in Redis. On a cluster, all of them are in the stream's slot."""

import re
from urllib.parse import quote

from msgspec import Struct

from pipeline.broker.address import redis_address
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.section import require


class Keys(Struct, frozen=True):
    prefix: str
    dead_stream: str


def name_keys(server: RedisSettings, settings: BrokerSettings) -> Keys:
    stream = settings.stream
    group = quote(settings.group, safe="")
    if not (server.url and redis_address(server.url).is_cluster):
        return Keys(server.prefix or f"{{{stream}}}:{group}:", f"{stream}:dead")
    tagged = stream if hash_tag(stream) else f"{{{stream}}}"
    tag = hash_tag(stream) or stream
    require(hash_tag(tagged) == tag, "broker.stream: on a cluster, a } must close a hash tag")
    prefix = server.prefix or f"{tagged}:{group}:"
    require(
        hash_tag(prefix) == tag,
        f"redis.prefix: on a cluster, it must have the stream's hash tag, {{{tag}}}",
    )
    return Keys(prefix, f"{tagged}:dead")


def hash_tag(key: str) -> str:
    """Returns the part of a key in braces, which decides its slot, or "" if there is none."""
    match = re.match(r"[^{]*\{([^}]*)\}", key)
    return match[1] if match else ""
