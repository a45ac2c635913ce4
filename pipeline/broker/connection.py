"""The connection to Redis, and the one way that scripts are run on it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry
from redis.sentinel import Sentinel

from pipeline.broker.address import redis_address
from pipeline.broker.errors import classify
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.common.addresses import mask_url

FORMAT = "1"  # of everything that logmq keeps in Redis
SILENCE_TIMEOUT = 3.0
_SENTINEL_TIMEOUT = 0.5


class Broker:
    def __init__(self, server: RedisSettings, settings: BrokerSettings, node: str = "") -> None:
        self.settings, self.node = settings, node
        self.address = mask_url(server.url)
        # By default the stream's name is the hash tag, so that the keys share its slot.
        self.prefix = server.prefix or f"{{{settings.stream}}}:{quote(settings.group, safe='')}:"
        self.dead_stream = f"{settings.stream}:dead"
        self._client = _connect(server.url, server.ca_file)
        self._scripts: dict[str, Script] = {}

    def evaluate(self, source: str, args: bytes, bodies: Sequence[bytes]) -> Any:
        if source not in self._scripts:
            self._scripts[source] = self._client.register_script(source)
        keys = (self.settings.stream, self.dead_stream)
        with self.commands():
            return self._scripts[source](
                keys, (self.prefix, self.settings.group, self.node, args, *bodies)
            )

    @contextlib.contextmanager
    def commands(self) -> Iterator[Any]:
        """The client, with every failure turned into one of logmq's errors."""
        try:
            yield self._client
        except redis.RedisError as error:
            self.close()  # A new connection finds the new primary after a failover.
            raise classify(error, self.address) from None

    def close(self) -> None:
        self._client.connection_pool.disconnect()


def _connect(url: str, ca_file: str) -> redis.Redis:
    address = redis_address(url)
    given = address.options
    options: dict[str, Any] = {
        "protocol": 2,
        "driver_info": None,  # Announcing the library would need one more permission.
        # The caller decides what to repeat: a read whose reply was lost must not just run again.
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": SILENCE_TIMEOUT,
        "socket_connect_timeout": SILENCE_TIMEOUT,
    }
    if address.tls:
        options |= {"ssl": True, "ssl_ca_certs": ca_file or None}
        options |= {key: value for key, value in given.items() if key.startswith("ssl_")}
    login: dict[str, Any] = {key: given.get(key) for key in ("username", "password")}
    server: dict[str, Any] = options | login | {"db": address.db}
    if address.socket:
        return redis.Redis(unix_socket_path=address.socket, **server)
    if not address.service:
        return redis.Redis(*address.hosts[0], **server)
    watcher = options | {key: given.get(f"sentinel_{key}") for key in login}
    watcher |= {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
    sentinel: Any = Sentinel
    primary: redis.Redis = sentinel(address.hosts, sentinel_kwargs=watcher, **server).master_for(
        address.service
    )
    return primary
