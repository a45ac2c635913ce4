"""What a Redis server says of itself."""

from pipeline.broker.connection import Broker
from pipeline.errors import NeedsPersonError

_SHORT_OF_ROOM = 0.8


def is_loading(broker: Broker) -> bool:
    """Whether it is up, but still reading its data from disk."""
    with broker.commands() as client:
        return bool(client.info("persistence")["loading"])


def check_version(broker: Broker) -> None:
    with broker.commands() as client:
        version = str(client.info("server")["redis_version"])
    if int(version.partition(".")[0]) < 7:
        raise NeedsPersonError(
            f"Redis at {broker.address} is {version}", "logmq needs 7.0 or later"
        )


def redis_warnings(broker: Broker) -> list[str]:
    with broker.commands() as client:
        info = client.info("memory") | client.info("persistence")
    said = []
    limit = info["maxmemory"] or info.get("total_system_memory")
    if limit and info["used_memory"] > limit * _SHORT_OF_ROOM:
        said.append(
            f"Redis is short of room: it uses {info['used_memory'] / limit:.0%} of its memory, and "
            "refuses new entries when full; raise maxmemory (redis.max_memory for the private one)"
        )
    if info["maxmemory_policy"] != "noeviction":
        said.append(
            f"Redis may evict keys and lose entries (maxmemory-policy {info['maxmemory_policy']}); "
            "set it to noeviction"
        )
    if not info["aof_enabled"]:
        said.append("Redis does not persist each write, so a restart loses entries; set appendonly")
    return said
