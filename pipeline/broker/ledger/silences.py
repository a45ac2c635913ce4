"""Silences: while one lasts, the failures that it covers raise no alert.

They are the members of one sorted set, in which silenced.lua finds a destination's by their start:
the tenant, `*` or else `=` and the destination, the end in ms, and the id, with tabs between.
"""

import secrets
from collections.abc import Callable

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.entry.parsing import SEPARATOR, destination_key, split_ids
from pipeline.entry.times import format_ms


class Silence(Struct):
    id: str
    tenant_id: str
    destination_id: str | None
    until: str


class Silences:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._key = broker, f"{broker.prefix}silences"

    def add(self, tenant_id: str, destination_id: str | None, seconds: float) -> Silence:
        self._remove_where(lambda silence: False)
        scope = destination_key(tenant_id, "*" if destination_id is None else f"={destination_id}")
        until_ms = self._now_ms() + round(seconds * 1000)
        member = SEPARATOR.join([scope, f"{until_ms:015d}", secrets.token_hex(4)])
        with self._broker.commands() as client:
            client.zadd(self._key, {member: 0})
        return _parse(member)

    def lasting(self) -> list[Silence]:
        """Those that end soonest first."""
        now = format_ms(self._now_ms())
        return sorted((s for s in self._all().values() if s.until > now), key=lambda s: s.until)

    def remove(self, silence_id: str) -> bool:
        return self._remove_where(lambda silence: silence.id == silence_id) > 0

    def erase(self, tenant_id: str) -> int:
        return self._remove_where(lambda silence: silence.tenant_id == tenant_id)

    def _remove_where(self, test: Callable[[Silence], bool]) -> int:
        """Also removes those that have ended, but does not count them."""
        now, silences = format_ms(self._now_ms()), self._all()
        if members := [
            m for m, silence in silences.items() if silence.until <= now or test(silence)
        ]:
            with self._broker.commands() as client:
                client.zrem(self._key, *members)
        return sum(silences[member].until > now for member in members)

    def _all(self) -> dict[bytes, Silence]:
        with self._broker.commands() as client:
            return {member: _parse(member.decode()) for member in client.zrange(self._key, 0, -1)}

    def _now_ms(self) -> int:
        with self._broker.commands() as client:
            seconds, microseconds = client.time()
        return int(seconds * 1000 + microseconds // 1000)


def _parse(member: str) -> Silence:
    tenant_id, scope, rest = split_ids(member)
    until_ms, id_ = rest.split(SEPARATOR)
    return Silence(id_, tenant_id, None if scope == "*" else scope[1:], format_ms(int(until_ms)))
