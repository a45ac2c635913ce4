"""Adds, lists and removes silences. A failure that is made or judged during one raises no alert.

Each silence is a member of one sorted set, with tabs between its fields: the tenant; `*`, or `=`
and the destination; the end in ms; and the id. silences.lua finds a destination's by the first two.
A silence of everyone has an empty tenant and `all`.
A hash has the starts. A silence that has ended is kept, for a backlog that is judged late.
"""

import secrets
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from pipeline.broker.connection import Broker
from pipeline.broker.replication import await_replicas
from pipeline.broker.script import Done, Fields, Script
from pipeline.broker.transfer.requests import send_to_partitions
from pipeline.entry.parsing import SEPARATOR, destination_key, split_ids
from pipeline.entry.times import format_ms

_EVERYONE = "all"
_KEPT_AFTER_END_MS = 30 * 86400 * 1000


class Silence(Struct):
    id: str
    # This is None in a silence of everyone.
    tenant_id: str | None
    destination_id: str | None
    until: str

    def covers(self, tenant_id: str, destination_id: str) -> bool:
        is_of_tenant = self.tenant_id in (None, tenant_id)
        return is_of_tenant and self.destination_id in (None, destination_id)


class Change(Fields):
    added: list[str] = []
    removed: list[str] = []
    # By id, this has a start in ms.
    starts: dict[str, str] = {}
    forgotten_ids: list[str] = []


class _ChangeSilences(Fields):
    change: Change


_CHANGE = Script("broker.health.change_silences", _ChangeSilences, Done)


class Silences:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._key = f"{broker.prefix}silences"
        self._starts_key = f"{broker.prefix}silence_starts"

    def add(self, tenant_id: str | None, destination_id: str | None, seconds: float) -> Silence:
        now_ms = self._now_ms()
        long_ago = format_ms(now_ms - _KEPT_AFTER_END_MS)
        removal = self._removal(lambda silence: silence.until < long_ago)
        id_ = secrets.token_hex(4)
        member = _member(tenant_id, destination_id, now_ms + round(seconds * 1000), id_)
        self._apply(replace(removal, added=[member], starts={id_: str(now_ms)}))
        return _parse(member)

    def active(self) -> list[Silence]:
        """Returns the silences that have not ended, those that end soonest first."""
        now = format_ms(self._now_ms())
        return sorted((s for s in self._all().values() if s.until > now), key=lambda s: s.until)

    def covering(self, tenant_id: str, destination_id: str, attempt_ms: int) -> Silence | None:
        """Returns a silence during which the attempt was made, whether or not it has ended."""
        for silence in self._all().values():
            if silence.covers(tenant_id, destination_id) and silence.until > format_ms(attempt_ms):
                with self._broker.commands() as client:
                    start_ms = client.hget(self._starts_key, silence.id)
                if start_ms and int(start_ms) <= attempt_ms:
                    return silence
        return None

    def end(self, silence_id: str) -> Silence | None:
        """Ends a silence now, and returns it. Returns None if no active one has that id."""
        now_ms = self._now_ms()
        for member, silence in self._all().items():
            if silence.id == silence_id and silence.until > format_ms(now_ms):
                ended = _member(silence.tenant_id, silence.destination_id, now_ms, silence.id)
                self._apply(Change(added=[ended], removed=[member]))
                return silence
        return None

    def delete(self, test: Callable[[Silence], bool]) -> None:
        if (removal := self._removal(test)).removed:
            self._apply(removal)

    def copy_to_partitions(self) -> None:
        with self._broker.commands() as client:
            starts = {k.decode(): v.decode() for k, v in client.hgetall(self._starts_key).items()}
        if members := list(self._all()):
            self._apply(Change(added=members, starts=starts))

    def _removal(self, test: Callable[[Silence], bool]) -> Change:
        found = {member: silence.id for member, silence in self._all().items() if test(silence)}
        return Change(removed=list(found), forgotten_ids=list(found.values()))

    def _apply(self, change: Change) -> None:
        _CHANGE.run(self._broker, _ChangeSilences(change))
        # This comes first, since a partition that is down ends the connection.
        await_replicas(self._broker)
        send_to_partitions(self._broker)

    def _all(self) -> dict[str, Silence]:
        with self._broker.commands() as client:
            members = [member.decode() for member in client.zrange(self._key, 0, -1)]
        return {member: _parse(member) for member in members}

    def _now_ms(self) -> int:
        with self._broker.commands() as client:
            seconds, microseconds = client.time()
        return int(seconds * 1000 + microseconds // 1000)


def _member(tenant_id: str | None, destination_id: str | None, until_ms: int, id_: str) -> str:
    whose = "*" if destination_id is None else f"={destination_id}"
    scope = destination_key(tenant_id or "", _EVERYONE if tenant_id is None else whose)
    return SEPARATOR.join([scope, f"{until_ms:015d}", id_])


def _parse(member: str) -> Silence:
    tenant_id, scope, rest = split_ids(member)
    until_ms, id_ = rest.split(SEPARATOR)
    destination_id = scope[1:] if scope.startswith("=") else None
    return Silence(
        id_, None if scope == _EVERYONE else tenant_id, destination_id, format_ms(int(until_ms))
    )
