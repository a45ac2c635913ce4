"""Asks a Redis Cluster which server is the primary of each slot, and keeps asking.

A primary that hung and was replaced accepts writes for a moment when it wakes, and those are then
discarded. So a working connection does not prove that a server is still the primary.
"""

import ssl
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import redis
from redis.crc import key_slot

from pipeline.broker.address import Endpoint, Host, RedisAddress
from pipeline.broker.asking import ASK_TIMEOUT, AskSchedule
from pipeline.broker.clients import make_client
from pipeline.broker.errors import classify
from pipeline.errors import NeedsPersonError, OutageError

# A search ends after this long, so that the caller can send a heartbeat. The next search goes on
# with the other servers.
_MAX_SEARCH_SECONDS = 3.0


class Cluster:
    def __init__(
        self, address: RedisAddress, tls: ssl.SSLContext | None, name: str, known: Sequence[Host]
    ) -> None:
        self._address = address
        self._tls = tls
        self._name = name
        self.servers = deque(dict.fromkeys(known or address.hosts))
        # Each item is a range of slots, and the server that has them.
        self._primaries: list[tuple[range, Endpoint]] = []
        self._ranges: list[list[Any]] = []  # This is the latest reply to CLUSTER SLOTS.
        self._asked: tuple[Endpoint, redis.Redis] | None = None
        self._schedule = AskSchedule()

    def primary_of(self, key: str) -> Endpoint:
        slot = key_slot(key.encode())
        if not self._find(slot):
            self._search()
        if not (primary := self._find(slot)):
            raise OutageError(f"{self._name}: no server has slot {slot}")
        return primary

    def follow(self, key: str) -> Endpoint:
        """Returns the key's current primary, or the last known one if no other server answers."""
        if self._primaries and self._schedule.is_due(time.monotonic()):
            try:
                self._search(excluding=self.primary_of(key))
            except OutageError:
                self._schedule.note_none_answers(time.monotonic())
        return self.primary_of(key)

    def forget(self) -> None:
        """Forgets which server has each slot. Call it after any failure."""
        self._primaries = []
        self._ranges = []
        self._disconnect()
        # The next search asks another server, since this one may be cut off from the cluster.
        self.servers.rotate(-1)

    def _find(self, slot: int) -> Endpoint | None:
        index = bisect_right(self._primaries, slot, key=lambda item: item[0].start)
        slots, primary = self._primaries[index - 1] if index else (range(0), None)
        return primary if slot in slots else None

    def _search(self, excluding: Endpoint = "") -> None:
        errors = []
        give_up_at = time.monotonic() + _MAX_SEARCH_SECONDS
        for _ in range(len(self.servers)):
            if (server := self.servers[0]) != excluding or len(self.servers) == 1:
                try:
                    return self._learn(self._ask(server), server[0])
                except OutageError as error:
                    errors.append(error)
            self.servers.rotate(-1)
            if errors and time.monotonic() > give_up_at:
                break
        raise max(errors, key=lambda error: isinstance(error, NeedsPersonError))

    def _ask(self, server: Host) -> Any:
        if self._asked is None or self._asked[0] != server:
            self._disconnect()
            self._asked = (
                server,
                make_client(server, self._tls, ASK_TIMEOUT, **self._address.login()),
            )
        try:
            ranges = self._asked[1].execute_command("CLUSTER", "SLOTS")  # type: ignore[no-untyped-call]
        except redis.RedisError as error:
            raise classify(error, self._name, is_cluster=True) from None
        if not ranges:
            raise OutageError(f"{self._name}: {server[0]}:{server[1]} is not part of a cluster yet")
        return ranges

    def _disconnect(self) -> None:
        if self._asked:
            self._asked[1].connection_pool.disconnect()
        self._asked = None

    def _learn(self, ranges: list[list[Any]], asked_host: str) -> None:
        self._schedule.note_answer(time.monotonic())
        if ranges == self._ranges:
            return
        known = set(self._address.hosts)
        self._ranges = ranges
        self._primaries = []
        for first, last, *members in sorted(ranges, key=itemgetter(0)):
            # Behind a load balancer a server reports no host, which means the host that was asked.
            servers = [((host or b"").decode() or asked_host, port) for host, port, *_ in members]
            self._primaries.append((range(first, last + 1), servers[0]))
            known.update(servers)
        kept = [server for server in self.servers if server in known]
        self.servers = deque([*kept, *known.difference(kept)])
