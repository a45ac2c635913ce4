"""A redis-py client for one server, with a deadline on every step and no retries of its own."""

import socket
import ssl
from collections.abc import Callable
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from pipeline.broker.address import Endpoint
from pipeline.common.threads import within


class _TcpConnection(redis.Connection):
    def __init__(self, tls: ssl.SSLContext | None, **options: Any) -> None:
        super().__init__(**options)  # type: ignore[no-untyped-call]
        self._tls = tls
        self._has_replied = False

    def _connect(self) -> socket.socket:
        self._has_replied = False
        return within(self.socket_connect_timeout or 0, self._open)

    def _open(self) -> socket.socket:
        sock: socket.socket = super()._connect()  # type: ignore[no-untyped-call]
        return self._tls.wrap_socket(sock, server_hostname=self.host) if self._tls else sock

    def read_response(self, *args: Any, **options: Any) -> Any:
        self._has_replied = True
        return super().read_response(*args, **options)

    def can_read(self, timeout: float = 0) -> bool:
        """Returns False before the first reply, or TLS session tickets would seem a stray reply."""
        return self._has_replied and super().can_read(timeout)


def make_client(
    endpoint: Endpoint,
    tls: ssl.SSLContext | None,
    timeout: float,
    on_connect: Callable[[], None] = lambda: None,
    /,
    **more_options: Any,
) -> redis.Redis:
    def greet(connection: Any) -> None:
        on_connect()
        connection.on_connect()

    options: dict[str, Any] = more_options | {
        "redis_connect_func": greet,
        "protocol": 2,
        "driver_info": None,  # This skips CLIENT SETINFO, which would need one more permission.
        # The caller decides what to retry, since a read whose reply was lost must not simply run
        # again.
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
    }
    if isinstance(endpoint, str):
        options |= {"connection_class": redis.UnixDomainSocketConnection, "path": endpoint}
    else:
        options |= {"connection_class": _TcpConnection, "tls": tls}
        options["host"], options["port"] = endpoint
    return redis.Redis(connection_pool=redis.ConnectionPool(**options))
