"""The connection to Redis, and the one way that scripts are run on it."""

import contextlib
import copy
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import redis
from msgspec.structs import replace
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
from pipeline.common.clock import Clock
from pipeline.entry.partition import MAIN, all_partitions, all_streams, partition_of_key

# These are the versions of the format of everything that logmq keeps in Redis. The second is used
# while there are several partitions, so that a release which knows of none refuses to run.
FORMAT = "1"
PARTITIONED_FORMAT = "2"
SILENCE_TIMEOUT = 3.0
WRONG_TYPE = object()
# Reads are large, since after each one the thread has to wait for the GIL again.
_READ_SIZE = 2**19


@dataclass
class _Connections:
    """What a broker shares with those that `at` makes of it."""

    # Unless Redis is a cluster, this server has every stream.
    primary: Endpoint
    clients: dict[Endpoint, redis.Redis] = field(default_factory=dict)
    made: int = 0


class Broker:
    """One stream in Redis, with its keys. Only one thread at a time may use it."""

    # Whatever waits for this Redis goes by this clock, which a simulation replaces.
    clock: Clock = time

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
        self._server = server
        address = redis_address(server.url)
        self._address = address
        self._tls = address.tls_context(server.ca_file)
        self.is_cluster = address.is_cluster
        self._connections = _Connections(address.socket or address.hosts[0])
        self._choose_stream(MAIN)
        self._sentinels = Sentinels(address, self._tls, self.name) if address.service else None
        self._cluster = (
            Cluster(address, self._tls, self.name, known_servers) if self.is_cluster else None
        )
        self._scripts: dict[str, Script] = {}

    def at(self, partition: int, caller: Caller | None = None) -> Self:
        """Returns the broker of another stream, which shares this one's connections."""
        if partition == self.partition and not caller:
            return self
        other = copy.copy(self)
        other.caller = caller or Caller()
        other._choose_stream(partition)
        return other

    def with_partitions(self, count: int) -> Self:
        """Returns a broker that takes that number of partitions in place of its settings'."""
        other = copy.copy(self)
        other.settings = replace(self.settings, partitions=count, serve=None)
        return other

    def partitions(self) -> list[Self]:
        """Returns a broker for each stream that destinations belong to."""
        return [self.at(number) for number in all_partitions(self.settings.partitions)]

    def streams(self) -> list[Self]:
        """Returns a broker for the main stream, and one for each partition."""
        return [self.at(number) for number in all_streams(self.settings.partitions)]

    def home_of(self, destination_key: str) -> Self:
        return self.at(partition_of_key(destination_key, self.settings.partitions))

    @property
    def primary(self) -> Endpoint:
        """The server that had the stream at the latest call."""
        return self._slots_primary or self._connections.primary

    @property
    def can_fail_over(self) -> bool:
        return bool(self._sentinels or self._cluster)

    @property
    def connection(self) -> tuple[Endpoint, int]:
        """A value that changes whenever the client reconnects, which it may do without an error."""
        return self.primary, self._connections.made

    @property
    def cluster_servers(self) -> list[Host]:
        return list(self._cluster.servers) if self._cluster else []

    def locate(self) -> Endpoint:
        """Finds out which server has the stream, without asking that server."""
        with self._translated_errors():
            self._find_primary()
        return self.primary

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

    def _choose_stream(self, partition: int) -> None:
        keys = name_keys(self._server, self.settings, partition)
        self.partition = partition
        self.stream = keys.stream
        self.prefix = keys.prefix
        self.dead_stream = keys.dead_stream
        self.name = f"Redis at {mask_url(self._server.url)}"
        if partition != MAIN:
            self.name += f", for partition {partition}"
        self._slots_primary: Endpoint = ""
        self._script_keys = [self.stream, self.dead_stream]
        if self.is_cluster:
            # Scripts use keys that they do not declare, and while a slot is migrating some of those
            # are on another server. Declaring a key that never exists makes Redis refuse every
            # script during a migration.
            self._script_keys.append(f"{self.prefix}absent")

    def _use_server(self, server: Endpoint) -> None:
        """For a subclass that finds the server by itself."""
        self._connections.primary = server

    def _find_primary(self) -> None:
        connections = self._connections
        if self._cluster:
            self._slots_primary = self._cluster.follow(self.stream)
        elif sentinels := self._sentinels:
            primary = sentinels.follow(self.primary) if connections.clients else sentinels.find()
            if primary != self.primary:
                self._disconnect()
            connections.primary = primary

    def _primary_of(self, key: str) -> Endpoint:
        return self._cluster.primary_of(key) if self._cluster else self.primary

    def _client_at(self, server: Endpoint) -> redis.Redis:
        clients = self._connections.clients
        if server not in clients:
            options = {"db": self._address.db, "socket_read_size": _READ_SIZE}
            clients[server] = make_client(
                server,
                self._tls,
                SILENCE_TIMEOUT,
                self._count_connection,
                **options,
                **self._address.login(),
            )
        return clients[server]

    def _count_connection(self) -> None:
        self._connections.made += 1

    def _disconnect(self) -> None:
        for client in self._connections.clients.values():
            client.connection_pool.disconnect()
        self._connections.clients.clear()
        if self._cluster:
            self._cluster.forget()
