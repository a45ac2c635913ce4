"""Translates Redis's errors into logmq's, with a remedy where a person must act."""

import re

import redis
from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    TryAgainError,
)

from pipeline.errors import (
    FencedError,
    LostWritesError,
    NeedsPersonError,
    OutageError,
    SettingsError,
    first_line,
)

CHANGE_TAKEN_OVER = "another node has taken over the change of broker.partitions"
_FIX_THE_ACL = "give its user the ACL in docs/scaling.md"
_REMEDIES = {
    r"AuthenticationError|NOAUTH|WRONGPASS|unauthenticated": (
        "correct the user and password in redis.url"
    ),
    r"NoPermissionError|ACL failure|user executing the script": _FIX_THE_ACL,
    r"unknown command .EVALSHA": "if it is a sentinel, write redis.url as redis+sentinel://",
    r"cluster support disabled": "it is not a cluster; write redis.url as redis://",
    r"not allowed in cluster mode": "write redis.url as redis+cluster://, with no database",
    r"READONLY|read only": "unless a failover is under way, point redis.url at the primary",
    r"(?i)unknown (Redis )?command": "logmq needs that command; do not rename or disable it",
    r"WRONGTYPE": (
        "another program uses one of logmq's keys; rename that key, or change broker.stream or "
        "redis.prefix"
    ),
    r"unexpected symbol near '#'": "logmq needs Redis 7.0 or later",
    r"MISCONF": "Redis cannot write to its disk; free some space, or repair the disk",
    r"CERTIFICATE_VERIFY_FAILED": "renew its certificate, or set redis.ca_file",
}
_LUA_FAULT = re.compile(r"^(ERR )?user_script:\d+:")


class ScriptError(Exception):
    """A bug in one of logmq's scripts, or state that logmq did not write."""


def refusal(name: str, refused: list[str]) -> NeedsPersonError:
    """Returns the error for refused commands or keys that logmq cannot do without."""
    return NeedsPersonError(f"{name} does not allow {', '.join(refused)}", _FIX_THE_ACL)


def refusal_warnings(commands: list[str], cost: str) -> list[str]:
    """Returns a warning if Redis refuses commands that logmq can do without, at some `cost`."""
    warning = f"Redis does not allow {', '.join(commands)}, so {cost}; {_FIX_THE_ACL}"
    return [warning] if commands else []


def classify(error: redis.RedisError, name: str, *, is_cluster: bool) -> Exception:
    text = first_line(error)
    if text.startswith("FENCED"):
        return FencedError("this node's lease is gone from Redis")
    if text.startswith("TAKENOVER"):
        return FencedError(CHANGE_TAKEN_OVER)
    if text.startswith("LOSTWRITES"):
        return LostWritesError(f"{name} has lost its latest writes, in a failover or a restart")
    if text.startswith("PARTITIONS"):
        return SettingsError(
            "broker.partitions: another node has changed the number; give this node the same"
        )
    if _LUA_FAULT.match(text):
        return ScriptError(text)
    if isinstance(error, AskError | TryAgainError | ClusterCrossSlotError):
        if is_cluster and isinstance(error, MovedError):
            return OutageError(f"{name}: another server has the slot now")
        if is_cluster:
            return OutageError(f"{name}: a slot is moving to another server")
        return NeedsPersonError(f"{name} is a cluster", "write redis.url as redis+cluster://")
    cause = f"{name}: {text.partition(' script: ')[0].rstrip('.')}"
    if isinstance(error, ClusterDownError):
        return OutageError(f"{cause}; `redis-cli --cluster check` names the server that it lacks")
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, f"{type(error).__name__} {text}"):
            return NeedsPersonError(cause, remedy)
    return OutageError(cause)
