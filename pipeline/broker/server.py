"""Checks a Redis server's permissions and configuration. A hosted one may hide some of that."""

import contextlib
from typing import Any

import redis

from pipeline.broker.connection import Broker
from pipeline.broker.errors import refusal, refusal_warnings
from pipeline.broker.script import Fields, Script

_MEMORY_WARNING_SHARE = 0.8
_FULL_COVERAGE = "cluster-require-full-coverage"
# These are the commands that the scripts call, each with enough arguments for Redis to find its
# keys. S stands for the stream, D for the dead-letter stream, and K for one of logmq's own keys.
NEEDED = """
    time, xadd S * f v, xadd D * f v, xadd K * f v, xlen S, xlen D,
    xrange S - +, xack S g 0, xdel S 0,
    xreadgroup GROUP g c STREAMS S 0, xclaim S g c 0 0, xpending S g, xinfo|groups S,
    xinfo|consumers S g, xgroup|create S g 0, xgroup|delconsumer S g c, exists K, del K, get K,
    set K v, mget K, mset K v, pexpire K 0, pttl K, hget K f, hmget K f, hgetall K, hexists K f,
    hset K f v, hdel K f, sadd K m, srem K m, scard K, smembers K, zadd K 0 m,
    zrem K m, zcard K, zscore K m, zrange K 0 0, zremrangebylex K - +, zremrangebyrank K 0 0
"""
NEEDED_FOR_PARTITIONS = """
    scan 0, hscan K 0, xrevrange S + -, xrevrange D + -, xdel K 0, xgroup|setid S g 0
"""
# logmq can run without these, since only housekeeping, a metric and the command line use them.
WANTED = "hscan K 0, hlen K, xrevrange D + -, xrevrange S + -, xdel K 0, xrevrange K + -, info"


class _Args(Fields):
    commands: dict[str, list[str]]


class _Reply(Fields):
    refused: list[str] = []


_PERMISSIONS = Script("broker.permissions", _Args, _Reply, "reads")


def is_loading(broker: Broker) -> bool:
    """Returns whether Redis is up, but still loading its data from disk."""
    with broker.commands() as client:
        try:
            client.xlen(broker.stream)
        except redis.BusyLoadingError:
            return True
        except redis.ResponseError:
            pass  # `check_permissions` reports this better.
    return False


def check_permissions(broker: Broker, also_needed: str = "") -> list[str]:
    """Raises if Redis refuses a key or a NEEDED command. Returns warnings for WANTED ones."""
    if keys := _refused_keys(broker):
        raise refusal(broker.name, keys)
    needed = _refused(broker, f"{NEEDED}, {also_needed}" if also_needed else NEEDED)
    wanted = [command for command in _refused(broker, WANTED) if command not in needed]
    if needed:
        raise refusal(broker.name, needed + wanted)
    return refusal_warnings(wanted, "some housekeeping, warnings or listings will be missing")


def require_commands(broker: Broker, forms: str) -> None:
    """Raises if Redis refuses one of the stream's keys, or a command in the form of NEEDED."""
    if refused := _refused_keys(broker) or _refused(broker, forms):
        raise refusal(broker.name, refused)


def _keys(broker: Broker) -> dict[str, str]:
    return {"S": broker.stream, "D": broker.dead_stream, "K": f"{broker.prefix}nodes"}


def _refused_keys(broker: Broker) -> list[str]:
    """Returns the key patterns that the ACL lacks, which would make every command seem refused."""
    refused = []
    with broker.commands() as client:
        for placeholder, key in _keys(broker).items():
            try:
                client.exists(key)
            except redis.ResponseError as error:
                if "permissions to access" in str(error):
                    refused.append(f"~{broker.prefix}*" if placeholder == "K" else f"~{key}")
    return refused


def _refused(broker: Broker, forms: str) -> list[str]:
    keys = _keys(broker)
    commands = {
        form: [keys.get(word, word) for word in form.replace("|", " ").split()]
        for form in forms.split(",")
    }
    return sorted({form.split()[0] for form in _PERMISSIONS.run(broker, _Args(commands)).refused})


def redis_warnings(broker: Broker) -> list[str]:
    info: dict[str, Any] = {}
    with broker.commands() as client, contextlib.suppress(redis.ResponseError):
        info = client.info("memory") | client.info("persistence")
    warnings = []
    limit = info.get("maxmemory") or info.get("total_system_memory")
    if limit and (used := info.get("used_memory", 0) / limit) > _MEMORY_WARNING_SHARE:
        warnings.append(
            f"Redis is short of room: it uses {used:.0%} of its memory, and refuses new entries "
            "when full; raise maxmemory (redis.max_memory for the private one)"
        )
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        warnings.append(
            f"Redis may evict keys and lose entries (maxmemory-policy {policy}); "
            "set it to noeviction"
        )
    if info.get("aof_enabled") == 0:
        warnings.append(
            "Redis does not persist each write, so a restart loses entries; set appendonly"
        )
    return warnings


def coverage_warnings(main: Broker) -> list[str]:
    """Warns if one dead server would stop every partition. It says nothing if CONFIG is refused."""
    found = {}
    if main.is_cluster and main.settings.partitions > 1:
        with main.commands() as client, contextlib.suppress(redis.ResponseError):
            found = client.config_get(_FULL_COVERAGE)
    warning = (
        "if a Redis server dies and no replica takes over, the cluster stops all the partitions; "
        f"set `{_FULL_COVERAGE} no` on every server"
    )
    return [warning] if found.get(_FULL_COVERAGE) == "yes" else []
