"""The connection to Redis, and the one way that scripts are run on it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import redis
from redis.commands.core import Script
from redis.exceptions import AskError

from pipeline.broker.address import Endpoint, Host, redis_address
from pipeline.broker.caller import Caller
from pipeline.broker.clients import make_client
from pipeline.broker.cluster import Cluster
from pipeline.broker.errors import classify
from pipeline.broker.keys import name_keys
from pipeline.broker.sentinel import Sentinels
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.addresses import mask_url

FORMAT = "1"  # This is the version of the format of everything that logmq keeps in Redis.
SILENCE_TIMEOUT = 3.0
WRONG_TYPE = object()


class Broker:
    def __init__(
        self,
        server: RedisSettings,
        settings: BrokerSettings,
        node: str = "",
        known_servers: Sequence[Host] = (),
        caller: Caller | None = None,
    ) -> None:
        """Takes an earlier connection's `cluster_servers`, since those in the URL may be down."""
        self.settings = settings
        self.node = node
        self.caller = caller or Caller()
        self.name = f"Redis at {mask_url(server.url)}"
        keys = name_keys(server, settings)
        self.prefix = keys.prefix
        self.dead_stream = keys.dead_stream
        address = redis_address(server.url)
        self._address = address
        self._tls = address.tls_context(server.ca_file)
        self.is_cluster = address.is_cluster
        self._sentinels = Sentinels(address, self._tls, self.name) if address.service else None
        self._cluster = (
            Cluster(address, self._tls, self.name, known_servers) if self.is_cluster else None
        )
        # This is the server that has the stream.
        self.primary: Endpoint = address.socket or address.hosts[0]
        self._clients: dict[Endpoint, redis.Redis] = {}
        self._connections_made = 0
        self._scripts: dict[str, Script] = {}
        self._script_keys = [settings.stream, self.dead_stream]
        if address.is_cluster:
            # Scripts use keys that they do not declare, and while a slot is migrating some of those
            # are on another server. Declaring a key that never exists makes Redis refuse every
            # script during a migration.
            self._script_keys.append(f"{self.prefix}absent")

    @property
    def can_fail_over(self) -> bool:
        return bool(self._sentinels or self._cluster)

    @property
    def connection(self) -> tuple[Endpoint, int]:
        """A value that changes whenever the client reconnects, which it may do without an error."""
        return self.primary, self._connections_made

    @property
    def cluster_servers(self) -> list[Host]:
        return list(self._cluster.servers) if self._cluster else []

    def evaluate(self, source: str, args: Sequence[bytes]) -> Any:
        with self.commands() as client:
            if source not in self._scripts:
                self._scripts[source] = client.register_script(source)
            return self._scripts[source](self._script_keys, args, client)

    @contextlib.contextmanager
    def commands(self, key: str = "") -> Iterator[Any]:
        """Yields a client of the primary that has `key`, or by default the stream."""
        with self._translated_errors():
            self._find_primary()
            yield self._client_at(self._primary_of(key) if key else self.primary)

    def call_each(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Runs commands that each have one key, in any slot, and returns their replies.

        The reply is WRONG_TYPE for a key that holds another type of value.
        """
        with self._translated_errors():
            self._find_primary()
            indexes_by_server: defaultdict[Endpoint, list[int]] = defaultdict(list)
            for index, call in enumerate(calls):
                indexes_by_server[self._primary_of(call[1])].append(index)
            replies: dict[int, Any] = {}
            for server, indexes in indexes_by_server.items():
                servers_replies = self._send(server, [calls[n] for n in indexes])
                replies |= dict(zip(indexes, servers_replies, strict=True))
            return [self._final_reply(call, replies[n]) for n, call in enumerate(calls)]

    def close(self) -> None:
        self._disconnect()
        if self._sentinels:
            self._sentinels.close()

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[None]:
        """Translates every failure into one of logmq's errors."""
        try:
            yield
        except redis.RedisError as error:
            self._disconnect()
            raise classify(error, self.name, is_cluster=self.is_cluster) from None

    def _send(self, server: Endpoint, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        with self._client_at(server).pipeline(transaction=False) as pipe:
            for call in calls:
                pipe.execute_command(*call)  # type: ignore[no-untyped-call]
            return pipe.execute(raise_on_error=False)

    def _final_reply(self, call: tuple[Any, ...], reply: Any) -> Any:
        if self._cluster and isinstance(reply, AskError):  # The key's slot is moving, or has moved.
            self._cluster.forget()
            server = reply.host or self.primary[0], reply.port
            reply = self._send(server, [("ASKING",), call])[1]
        if not isinstance(reply, redis.RedisError):
            return reply
        if "WRONGTYPE" in str(reply):
            return WRONG_TYPE
        raise reply

    def _find_primary(self) -> None:
        primary = self._cluster.follow(self.settings.stream) if self._cluster else self.primary
        if sentinels := self._sentinels:
            primary = sentinels.follow(primary) if self._clients else sentinels.find()
            if primary != self.primary:
                self._disconnect()
        self.primary = primary

    def _primary_of(self, key: str) -> Endpoint:
        return self._cluster.primary_of(key) if self._cluster else self.primary

    def _client_at(self, server: Endpoint) -> redis.Redis:
        if server not in self._clients:
            login = {"db": self._address.db, **self._address.login()}
            self._clients[server] = make_client(
                server, self._tls, SILENCE_TIMEOUT, self._count_connection, **login
            )
        return self._clients[server]

    def _count_connection(self) -> None:
        self._connections_made += 1

    def _disconnect(self) -> None:
        for client in self._clients.values():
            client.connection_pool.disconnect()
        self._clients.clear()
        if self._cluster:
            self._cluster.forget()
