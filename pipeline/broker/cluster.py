"""Asks a Redis Cluster which server is the primary of each slot."""

import ssl
import time
from collections import deque
from typing import Any

import redis
from redis.crc import key_slot

from pipeline.broker.address import RedisAddress
from pipeline.broker.clients import Endpoint, make_client
from pipeline.broker.errors import classify
from pipeline.errors import NeedsPersonError, OutageError

_TIMEOUT = 0.5
_LONGEST_SEARCH = 3.0  # so that the caller can beat; its next search goes on with other servers


class Cluster:
    def __init__(self, address: RedisAddress, tls: ssl.SSLContext | None, name: str) -> None:
        self._address, self._tls, self._name = address, tls, name
        self._servers = deque(address.hosts)
        self._primaries: dict[int, Endpoint] = {}  # by slot

    def primary_of(self, key: str) -> Endpoint:
        slot = key_slot(key.encode())
        if slot not in self._primaries:
            self._search()
        if slot not in self._primaries:
            raise OutageError(f"{self._name}: no server has slot {slot}")
        return self._primaries[slot]

    def forget(self) -> None:
        """Call it after any failure."""
        self._primaries = {}

    def _search(self) -> None:
        errors, give_up = [], time.monotonic() + _LONGEST_SEARCH
        for _ in range(len(self._servers)):
            # Each time another is asked, as one that is cut off from the rest knows no better.
            server = self._servers[0]
            self._servers.rotate(-1)
            try:
                return self._learn(self._ask(server), server[0])
            except OutageError as error:
                errors.append(error)
            if time.monotonic() > give_up:
                break
        raise max(errors, key=lambda error: isinstance(error, NeedsPersonError))

    def _ask(self, server: tuple[str, int]) -> Any:
        client = make_client(server, self._tls, _TIMEOUT, **self._address.login())
        try:
            ranges = client.execute_command("CLUSTER", "SLOTS")  # type: ignore[no-untyped-call]
        except redis.RedisError as error:
            raise classify(error, self._name, is_cluster=True) from None
        finally:
            client.connection_pool.disconnect()
        if not ranges:
            raise OutageError(f"{self._name}: {server[0]}:{server[1]} is not part of a cluster yet")
        return ranges

    def _learn(self, ranges: list[list[Any]], asked_host: str) -> None:
        known = set(self._address.hosts)
        for first, last, *members in ranges:
            # Behind a load balancer a server gives no host: it is the one that was asked.
            servers = [((host or b"").decode() or asked_host, port) for host, port, *_ in members]
            self._primaries |= dict.fromkeys(range(first, last + 1), servers[0])
            known.update(servers)
        kept = [server for server in self._servers if server in known]
        self._servers = deque([*kept, *known.difference(kept)])
