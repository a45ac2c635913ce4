"""HTTP by `requests`, on a pool of threads.

Its own timeout is per read, so a server that trickles would hold a thread for ever. The delivery
loop keeps each exchange's deadline instead, and shuts the socket under the thread when it passes.
"""

import contextlib
import http.client
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from pipeline.common.threads import Threads
from pipeline.common.tls import client_context
from pipeline.errors import first_line
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.http.request import REPLY_CAP, TIMED_OUT, Endpoint, parse_retry_after, result_of
from pipeline.sinks.interface import Sent

_thread = threading.local()


class _Exchange:
    def __init__(self, batch: list[Event], deadline: float) -> None:
        self.batch, self.deadline = batch, deadline
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._aborted = False

    def use(self, sock: socket.socket | None) -> None:
        with self._lock:
            self._socket = sock
            if self._aborted and sock:
                raise TimeoutError

    def abort(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._aborted = True
            if self._socket:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath any TLS


class _FinalResponse(http.client.HTTPResponse):
    """Skips every interim reply, as curl does. Its parent skips only 100."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


def _watched(pool: Any) -> type:
    """A pool class whose connections show their socket to the thread's exchange."""

    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        response_class = _FinalResponse

        def request(self, *args: Any, **kwargs: Any) -> None:
            if self.sock is None:
                self.connect()
            _thread.exchange.use(self.sock)
            super().request(*args, **kwargs)

    return type(pool.__name__, (pool,), {"ConnectionCls": Connection})


_POOLS = {
    "http": _watched(urllib3.HTTPConnectionPool),
    "https": _watched(urllib3.HTTPSConnectionPool),
}


class _Adapter(HTTPAdapter):
    def __init__(self, endpoint: Endpoint, threads: int) -> None:
        super().__init__(pool_connections=1, pool_maxsize=threads)
        self.poolmanager.pool_classes_by_scheme = _POOLS
        self._tls = {"ssl_context": client_context(endpoint.ca_file)} if endpoint.is_tls else {}

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **options)
        return host, self._tls

    def cert_verify(self, *args: Any, **options: Any) -> None:
        """The context verifies. This would add certifi's roots to it."""


class RequestsTransport:
    def __init__(self, endpoint: Endpoint, threads: int) -> None:
        self._endpoint = endpoint
        # With no Session there are no cookies, redirects, proxies or netrc.
        self._adapter = _Adapter(endpoint, threads)
        self._template = requests.Request("POST", self._endpoint.url).prepare()
        self._threads = Threads[Result](threads)
        self._open: dict[Future[Result], _Exchange] = {}  # in order of deadline

    def fileno(self) -> int:
        return self._threads.fileno()

    def wake_at(self) -> float:
        return next((exchange.deadline for exchange in self._open.values()), NEVER)

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        for batch in batches:
            exchange = _Exchange(batch, now + self._endpoint.timeout)
            self._open[self._threads.start(partial(self._post, exchange))] = exchange

    def collect(self, now: float) -> list[Sent]:
        ended = [future for future in self._threads.ended() if future in self._open]
        sent = [(self._open.pop(future).batch, future.result()) for future in ended]
        while self.wake_at() <= now:
            future = next(iter(self._open))
            exchange = self._open.pop(future)
            exchange.abort()
            # One that never got a thread was never sent, and spends no try.
            unsent = future.cancel()
            sent.append(
                (exchange.batch, Result(Outcome.DEFERRED, "behind") if unsent else TIMED_OUT)
            )
        return sent

    def _post(self, exchange: _Exchange) -> Result:
        endpoint, request = self._endpoint, self._template.copy()
        request.body = body = endpoint.body(exchange.batch)
        request.headers.update(endpoint.headers | endpoint.signature(exchange.batch, body))
        request.headers["Content-Length"] = str(len(body))
        _thread.exchange = exchange
        try:
            with self._adapter.send(request, stream=True, timeout=endpoint.timeout) as reply:
                _discard_body(reply)
                wait = parse_retry_after(reply.headers.get("Retry-After", ""), time.time())
                return result_of(reply.status_code, wait)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            return _failure(error)
        finally:
            exchange.use(None)


def _discard_body(reply: requests.Response) -> None:
    """Once there is a status, a body cut short does not undo it."""
    received = 0
    with contextlib.suppress(urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError):
        while received <= REPLY_CAP and (chunk := reply.raw.read(8192)):
            received += len(chunk)


def _failure(error: BaseException) -> Result:
    """Gives the root cause alone: the outer errors quote the URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return (
        TIMED_OUT if isinstance(error, TimeoutError) else Result(Outcome.FAILED, first_line(error))
    )
