"""The connection to Redis, and the one way that scripts are run on it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import redis
from redis.commands.core import Script

from pipeline.broker.address import redis_address
from pipeline.broker.clients import Endpoint, make_client
from pipeline.broker.errors import classify
from pipeline.broker.sentinel import Sentinels
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.addresses import mask_url

FORMAT = "1"  # of everything that logmq keeps in Redis
SILENCE_TIMEOUT = 3.0


class Broker:
    def __init__(self, server: RedisSettings, settings: BrokerSettings, node: str = "") -> None:
        self.settings, self.node = settings, node
        self.name = f"Redis at {mask_url(server.url)}"
        # By default the stream's name is the hash tag, so that the keys share its slot.
        self.prefix = server.prefix or f"{{{settings.stream}}}:{quote(settings.group, safe='')}:"
        self.dead_stream = f"{settings.stream}:dead"
        address = self._address = redis_address(server.url)
        self._tls = address.tls_context(server.ca_file)
        self._sentinels = Sentinels(address, self._tls, self.name) if address.service else None
        self.primary: Endpoint = address.socket or address.hosts[0]
        self._client: redis.Redis | None = None
        self._scripts: dict[str, Script] = {}

    def evaluate(self, source: str, args: bytes, bodies: Sequence[bytes]) -> Any:
        keys = (self.settings.stream, self.dead_stream)
        with self.commands() as client:
            if source not in self._scripts:
                self._scripts[source] = client.register_script(source)
            head = (self.prefix, self.settings.group, self.node, args)
            return self._scripts[source](keys, (*head, *bodies), client)

    @contextlib.contextmanager
    def commands(self) -> Iterator[Any]:
        """A client of the primary, with every failure turned into one of logmq's errors."""
        try:
            yield self._connected()
        except redis.RedisError as error:
            self._disconnect()
            raise classify(error, self.name) from None

    def close(self) -> None:
        self._disconnect()
        if self._sentinels:
            self._sentinels.close()

    def _connected(self) -> redis.Redis:
        if sentinels := self._sentinels:
            primary = sentinels.follow(self.primary) if self._client else sentinels.find()
            if primary != self.primary:
                self._disconnect()
                self.primary = primary
        if self._client is None:
            login = {key: self._address.options.get(key) for key in ("username", "password")}
            self._client = make_client(
                self.primary, self._tls, SILENCE_TIMEOUT, db=self._address.db, **login
            )
        return self._client

    def _disconnect(self) -> None:
        if self._client:
            self._client.connection_pool.disconnect()
        self._client = None
