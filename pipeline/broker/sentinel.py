"""Asks the sentinels which server is the primary, and keeps asking.

After a planned failover the old primary accepts writes for ten more seconds, and those are then
discarded. So a working connection does not prove that a server is still the primary.
"""

import ssl
import time
from collections import deque
from typing import Any

import redis

from pipeline.broker.address import Endpoint, RedisAddress
from pipeline.broker.asking import ASK_TIMEOUT, AskSchedule
from pipeline.broker.clients import make_client
from pipeline.errors import NeedsPersonError, OutageError, first_line


class Sentinels:
    def __init__(self, address: RedisAddress, tls: ssl.SSLContext | None, name: str) -> None:
        login = address.login("sentinel_")
        self._clients = deque(
            make_client(host, tls, ASK_TIMEOUT, **login) for host in address.hosts
        )
        self._service = address.service
        self._name = name
        self._schedule = AskSchedule()
        self._unanswered = 0

    def find(self) -> Endpoint:
        errors = []
        for _ in range(len(self._clients)):
            try:
                return self._ask_next()
            except OutageError as error:
                errors.append(error)
        raise max(errors, key=lambda error: isinstance(error, NeedsPersonError))

    def follow(self, primary: Endpoint) -> Endpoint:
        """Returns the current primary, or the given one while no sentinel answers."""
        if not self._schedule.is_due(time.monotonic()):
            return primary
        try:
            return self._ask_next()
        except OutageError:
            if self._unanswered % len(self._clients) == 0:
                self._schedule.note_none_answers(time.monotonic())
            return primary

    def close(self) -> None:
        for client in self._clients:
            client.connection_pool.disconnect()

    def _ask_next(self) -> Endpoint:
        try:
            primary = self._ask(self._clients[0])
        except OutageError:
            self._clients.rotate(-1)
            self._unanswered += 1
            raise
        self._schedule.note_answer(time.monotonic())
        self._unanswered = 0
        return primary

    def _ask(self, client: redis.Redis) -> Endpoint:
        try:
            found: Any = client.sentinel_get_master_addr_by_name(
                self._service, return_responses=True
            )
        except (redis.AuthenticationError, redis.exceptions.NoPermissionError) as error:
            raise NeedsPersonError(
                f"{self._name}: a sentinel refuses the login: {first_line(error).rstrip('.')}",
                "correct sentinel_username and sentinel_password in redis.url",
            ) from None
        except redis.RedisError as error:
            raise OutageError(f"{self._name}: no sentinel answers: {first_line(error)}") from None
        if not found:
            raise NeedsPersonError(
                f"{self._name}: no sentinel knows the service {self._service}",
                "correct its name in redis.url",
            )
        return found[0].decode(), found[1]
