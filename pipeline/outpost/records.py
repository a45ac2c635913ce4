"""Reads and writes Outpost's keys in Redis. A key in an unexpected form counts as absent.

Such a key is never changed.
"""

import re
from collections.abc import Collection, Sequence
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Raw, Struct

from pipeline.broker.connection import WRONG_TYPE, Broker
from pipeline.broker.keys import hash_tag
from pipeline.entry.parsing import split_ids
from pipeline.entry.times import parse_ns

_SET_DISABLED = (files(__package__) / "set_disabled.lua").read_text()
_decode_summary = msgspec.json.Decoder(dict[str, Raw]).decode


class DestinationRecord(Struct, frozen=True):
    disabled_at: int | None  # Both times are in ms.
    deleted_at: int | None
    raw_disabled_at: bytes = b""  # This is `disabled_at` exactly as the record has it.


class OutpostRecords:
    """Each method names a destination by its `destination_key`."""

    def __init__(self, broker: Broker, deployment_id: str) -> None:
        self._broker = broker
        self._prefix = f"{deployment_id}:" if deployment_id else ""

    def commands(self) -> str:
        """Returns the commands that this class calls, in the form of `broker.server.NEEDED`."""
        name = "t\td"
        record, summaries = self._record_keys(name)
        streak = self._streak_key(name)
        exhausted = self._exhausted_key(name)
        redirected = "asking," if self._broker.is_cluster else ""
        return f"""{redirected}
            hmget {record} f, hget {record} f, hexists {record} f, hset {record} f v,
            hdel {record} f, hget {summaries} f, hset {summaries} f v, exists {streak},
            srandmember {streak}, del {streak}, pttl {exhausted}, exists {self._processed_key("a")}
        """

    def read(self, destinations: Sequence[str]) -> dict[str, DestinationRecord]:
        fields = "id", "disabled_at", "deleted_at"
        calls = [("HMGET", self._record_keys(name)[0], *fields) for name in destinations]
        records = {}
        for name, found in zip(destinations, self._call_each(calls), strict=True):
            id_, disabled, deleted = found or [None] * len(fields)
            if id_ == split_ids(name)[1].encode():
                # To Outpost, any `deleted_at` means deleted, even one that it cannot read.
                deleted_at = None if deleted is None else _ms(deleted) or 1
                records[name] = DestinationRecord(_ms(disabled or b""), deleted_at, disabled or b"")
        return records

    def set_disabled(
        self, destination: str, disabled_at: str | None, replacing: Collection[str] | None = None
    ) -> bool:
        """Disables a destination as of `disabled_at`, or enables it if that is None.

        A destination that is already disabled keeps its time, unless that time is in `replacing`.
        Without `replacing`, enabling clears any time. Returns False if Outpost has no such
        destination, or has deleted it.
        """
        keys = self._record_keys(destination)
        id_ = split_ids(destination)[1]
        if self._broker.is_cluster and not hash_tag(keys[0]):
            return False  # The tenant's id makes no hash tag, so no script can reach both keys.
        while (record := self.read([destination]).get(destination)) and not record.deleted_at:
            (old,) = self._call_each([("HGET", keys[1], id_)], if_wrong_type=b"?")
            try:
                # The other members keep their exact bytes, since a filter may hold any JSON.
                summary = _decode_summary(old or b"{}")
            except (ValueError, RecursionError):
                return False
            may_replace = (
                not disabled_at if replacing is None else str(record.disabled_at) in replacing
            )
            keeps_time = record.disabled_at and not may_replace
            at = record.raw_disabled_at if keeps_time else disabled_at or ""
            new = msgspec.json.encode(summary | {"disabled": bool(at)})
            with self._broker.commands(keys[0]) as client:
                if client.register_script(_SET_DISABLED)(
                    keys, (id_, record.raw_disabled_at, at, old or "", new)
                ):
                    return True
        return False

    def streaks(self, destinations: Sequence[str], max_count: int) -> dict[str, list[str]]:
        """Returns up to `max_count` attempt ids of each destination's streak in Outpost."""
        keys = [self._streak_key(name) for name in destinations]
        if not self._any_may_exist(keys):
            return {}
        found = self._call_each([("SRANDMEMBER", key, max_count) for key in keys])
        return {
            name: [id_.decode(errors="replace") for id_ in ids]
            for name, ids in zip(destinations, found, strict=True)
            if ids
        }

    def delete_streaks(self, destinations: Sequence[str]) -> None:
        self._call_each([("DEL", self._streak_key(name)) for name in destinations])

    def processed(self, attempt_ids: Sequence[str]) -> set[str]:
        """Returns the ids of the failed attempts whose events Outpost's own service has sent."""
        keys = list(map(self._processed_key, attempt_ids))
        if not self._any_may_exist(keys):
            return set()
        found = self._call_each([("EXISTS", key) for key in keys])
        return {id_ for id_, exists in zip(attempt_ids, found, strict=True) if exists}

    def exhausted_windows(self, destinations: Sequence[str]) -> dict[str, int]:
        """Returns, by destination, for how many more ms Outpost suppresses exhausted_retries."""
        found = self._call_each([("PTTL", self._exhausted_key(name)) for name in destinations])
        return {name: ms for name, ms in zip(destinations, found, strict=True) if ms > 0}

    def _any_may_exist(self, keys: Sequence[str]) -> bool:
        """Returns False if one EXISTS finds none of the keys. A cluster would refuse that call."""
        if self._broker.is_cluster:
            return True
        with self._broker.commands() as client:
            return bool(keys and client.exists(*keys))

    def _call_each(
        self, calls: Sequence[tuple[object, ...]], if_wrong_type: Any = None
    ) -> list[Any]:
        replies = self._broker.call_each(calls)
        return [if_wrong_type if reply is WRONG_TYPE else reply for reply in replies]

    def _record_keys(self, destination: str) -> tuple[str, str]:
        tenant_id, destination_id = split_ids(destination)
        tenant = f"{self._prefix}tenant:{{{tenant_id}}}"
        return f"{tenant}:destination:{destination_id}", f"{tenant}:destinations"

    def _streak_key(self, destination: str) -> str:
        return f"{self._prefix}alert:{':'.join(split_ids(destination))}:cf"

    def _exhausted_key(self, destination: str) -> str:
        return f"{self._prefix}opevents:exhausted:{':'.join(split_ids(destination))}"

    def _processed_key(self, attempt_id: str) -> str:
        return f"{self._prefix}logmq:processed:{attempt_id}"


def _ms(stored: bytes) -> int | None:
    """Parses a time in ms, or in RFC 3339 as older records have it.

    Like Outpost, this treats a time that it cannot read as absent.
    """
    text = stored.decode(errors="replace")
    try:
        return max(1, int(text) if re.fullmatch(r"[+-]?[0-9]+", text) else parse_ns(text) // 10**6)
    except ValueError:
        return None
