"""Silences: a failure that is made or judged during one raises no alert.

They are the members of one sorted set, in which silenced.lua finds a destination's by their first
fields: the tenant, `*` or else `=` and the destination, the end in ms, and the id, with tabs
between. A hash has their starts. One that has ended is kept, for a backlog that is judged late.
"""

import secrets
from collections.abc import Collection

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.replication import await_replicas
from pipeline.entry.parsing import SEPARATOR, destination_key, split_ids
from pipeline.entry.times import format_ms

_KEPT_MS = 30 * 86400 * 1000  # after its end


class Silence(Struct):
    id: str
    tenant_id: str
    destination_id: str | None
    until: str


class Silences:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._key = f"{broker.prefix}silences"
        self._starts = f"{broker.prefix}silence_starts"

    def add(self, tenant_id: str, destination_id: str | None, seconds: float) -> Silence:
        now_ms = self._now_ms()
        id_ = secrets.token_hex(4)
        long_ago = format_ms(now_ms - _KEPT_MS)
        self._delete([member for member, s in self._all().items() if s.until < long_ago])
        member = _member(tenant_id, destination_id, now_ms + round(seconds * 1000), id_)
        with self._broker.commands() as client:
            client.hset(self._starts, id_, now_ms)
            client.zadd(self._key, {member: 0})
        await_replicas(self._broker)
        return _parse(member)

    def lasting(self) -> list[Silence]:
        """Those that end soonest first."""
        now = format_ms(self._now_ms())
        return sorted((s for s in self._all().values() if s.until > now), key=lambda s: s.until)

    def covering(self, tenant_id: str, destination_id: str, made_ms: int) -> Silence | None:
        """One during which an attempt was made, whether or not it has ended."""
        for silence in self._all().values():
            is_own = silence.tenant_id == tenant_id
            is_own &= silence.destination_id in (None, destination_id)
            if is_own and silence.until > format_ms(made_ms):
                with self._broker.commands() as client:
                    start = client.hget(self._starts, silence.id)
                if start and int(start) <= made_ms:
                    return silence
        return None

    def remove(self, silence_id: str) -> bool:
        """Ends it now."""
        for member, s in self._all().items():
            if s.id == silence_id and s.until > format_ms(now_ms := self._now_ms()):
                with self._broker.commands() as client:
                    client.zrem(self._key, member)
                    client.zadd(
                        self._key, {_member(s.tenant_id, s.destination_id, now_ms, s.id): 0}
                    )
                await_replicas(self._broker)
                return True
        return False

    def erase(self, tenant_id: str) -> int:
        """Returns how many of them lasted."""
        lasting = sum(silence.tenant_id == tenant_id for silence in self.lasting())
        self._delete([member for member, s in self._all().items() if s.tenant_id == tenant_id])
        return lasting

    def _delete(self, members: Collection[str]) -> None:
        if members:
            with self._broker.commands() as client:
                client.zrem(self._key, *members)
                client.hdel(self._starts, *(_parse(member).id for member in members))

    def _all(self) -> dict[str, Silence]:
        with self._broker.commands() as client:
            members = [member.decode() for member in client.zrange(self._key, 0, -1)]
        return {member: _parse(member) for member in members}

    def _now_ms(self) -> int:
        with self._broker.commands() as client:
            seconds, microseconds = client.time()
        return int(seconds * 1000 + microseconds // 1000)


def _member(tenant_id: str, destination_id: str | None, until_ms: int, id_: str) -> str:
    scope = destination_key(tenant_id, "*" if destination_id is None else f"={destination_id}")
    return SEPARATOR.join([scope, f"{until_ms:015d}", id_])


def _parse(member: str) -> Silence:
    tenant_id, scope, rest = split_ids(member)
    until_ms, id_ = rest.split(SEPARATOR)
    return Silence(id_, tenant_id, None if scope == "*" else scope[1:], format_ms(int(until_ms)))
