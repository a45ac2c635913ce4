"""An HTTP client on the `requests` library, which runs each request on a thread of a pool."""

import contextlib
import http.client
import io
import re
import select
import socket
import ssl
import threading
import time
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from pipeline.common.tls import client_context
from pipeline.errors import first_line
from pipeline.flow.work import Outcome, Result
from pipeline.sinks.http.request import MAX_REPLY_BYTES, Endpoint, parse_retry_after
from pipeline.sinks.interface import TIMED_OUT, Sent
from pipeline.sinks.threaded import Send, ThreadedTransport

_CHUNK = 16 * 1024
_REFUSAL_STATUS_LINE = re.compile(rb"(^|\r\n\r\n)HTTP/\S+ [3-9]")

# `_thread.post` is the request that the current thread is making. The hooks in urllib3 read it.
_thread = threading.local()


class _Post(Send):
    needs_new_connection = False
    is_unanswered_on_reused_connection = False
    # This holds what the server sent while the request's body was still being written.
    early_reply = b""


class _PrefixedReader(io.RawIOBase):
    """Reads `prefix`, and then goes on with `rest`."""

    def __init__(self, prefix: bytes, rest: io.BufferedReader) -> None:
        self._prefix = io.BytesIO(prefix)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._prefix.readinto(buffer) or self._rest.readinto1(buffer)


class _FinalResponse(http.client.HTTPResponse):
    """Skips every 1xx reply, as curl does. HTTPResponse itself skips only 100."""

    def begin(self) -> None:
        if early := _thread.post.early_reply:
            self.fp = io.BufferedReader(_PrefixedReader(early, self.fp))
        super().begin()
        _thread.post.is_unanswered_on_reused_connection = False
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


def _send_unless_refused(sock: socket.socket, data: bytes, post: _Post) -> None:
    """Writes `data`, but stops with BrokenPipeError if the server refuses the request meanwhile.

    A server may refuse a request after reading only its headers. It may then close the connection,
    or just stop reading, and a plain `sendall` would fail or hang without seeing the refusal.
    """
    poller = select.poll()
    rest = memoryview(data)
    timeout = sock.gettimeout()
    poller.register(sock, select.POLLIN | select.POLLOUT)
    sock.setblocking(False)
    try:
        while rest and not _REFUSAL_STATUS_LINE.search(post.early_reply):
            # This needs no timeout, since `Send.abort` shuts the socket down at the deadline.
            ((_, events),) = poller.poll()
            with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                if events & select.POLLIN and len(post.early_reply) < MAX_REPLY_BYTES:
                    reply = sock.recv(_CHUNK)
                    post.early_reply += reply
                    if not reply:
                        break
                else:
                    rest = rest[sock.send(rest[:_CHUNK]) :]
    except OSError:
        pass  # urllib3 reads next, and finds either the reply or the error.
    finally:
        sock.settimeout(timeout)
    if rest:
        raise BrokenPipeError  # urllib3 ignores this error, and goes on to read the reply.


def _tracking_pool_class(pool: Any) -> type:
    """Returns a subclass of a urllib3 pool whose connections report to `_thread.post`."""

    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        response_class = _FinalResponse
        is_reused = False

        def connect(self) -> None:
            self.is_reused = False
            super().connect()

        def request(self, *args: Any, **kwargs: Any) -> None:
            post = _thread.post
            if self.sock is None:
                self.connect()
            post.is_unanswered_on_reused_connection = self.is_reused
            self.is_reused = True
            post.set_socket(self.sock)
            super().request(*args, **kwargs)

        def send(self, data: bytes) -> None:
            _send_unless_refused(self.sock, data, _thread.post)

    class Pool(pool):  # type: ignore[misc]
        ConnectionCls = Connection

        def _get_conn(self, *args: Any, **kwargs: Any) -> Any:
            connection = super()._get_conn(*args, **kwargs)
            if _thread.post.needs_new_connection:
                connection.close()
            return connection

    return Pool


_POOLS = {
    "http": _tracking_pool_class(urllib3.HTTPConnectionPool),
    "https": _tracking_pool_class(urllib3.HTTPSConnectionPool),
}


class _Adapter(HTTPAdapter):
    def __init__(self, endpoint: Endpoint, threads: int) -> None:
        super().__init__(pool_connections=1, pool_maxsize=threads)
        self.poolmanager.pool_classes_by_scheme = _POOLS
        self._tls = {"ssl_context": client_context(endpoint.ca_file)} if endpoint.is_tls else {}

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **options)
        return host, self._tls

    def proxy_manager_for(self, *args: Any, **options: Any) -> Any:
        manager = super().proxy_manager_for(*args, **options)
        manager.pool_classes_by_scheme = _POOLS
        return manager

    def cert_verify(self, *args: Any, **options: Any) -> None:
        """Does nothing. The SSL context verifies, and the base method would add certifi's roots."""


class RequestsTransport(ThreadedTransport[_Post]):
    def __init__(self, endpoint: Endpoint, threads: int) -> None:
        self._endpoint = endpoint
        # The adapter is used without a Session, so cookies, redirects, proxy variables and .netrc
        # are all ignored.
        self._adapter = _Adapter(endpoint, threads)
        self._template = requests.Request("POST", endpoint.url).prepare()
        self._closed_idle_at = 0.0
        # This comes last, so that a failure above leaves no descriptor open.
        super().__init__(_Post, threads, endpoint.timeout)

    def collect(self, now: float) -> list[Sent]:
        sent = []
        for post, result in self._ended(now):
            if not post.is_unanswered_on_reused_connection:
                sent.append((post.batch, result))
                continue
            if result is TIMED_OUT and post.deadline - self._timeout > self._closed_idle_at:
                self._closed_idle_at = now
                self._adapter.close()
            again = _Post(post.batch, now + self._timeout)
            again.needs_new_connection = True
            self._start(again)
        return sent

    def close_idle(self) -> None:
        self._adapter.close()

    def _send(self, post: _Post) -> Result:
        endpoint = self._endpoint
        request = self._template.copy()
        body = endpoint.body(post.batch)
        request.body = body
        request.headers.update(endpoint.headers | endpoint.signature(post.batch, body))
        request.headers["Content-Length"] = str(len(body))
        _thread.post = post
        try:
            proxies = {"all": endpoint.proxy} if endpoint.proxy else {}
            with self._adapter.send(
                request, stream=True, timeout=endpoint.timeout, proxies=proxies
            ) as reply:
                start = _read_body(reply)
                # The request may be only half written, so its connection cannot be reused.
                if post.early_reply:
                    post.abort()
                wait = parse_retry_after(reply.headers.get("Retry-After", ""), time.time())
                return endpoint.result(reply.status_code, wait, start)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            return _failure(error)


def _read_body(reply: requests.Response) -> bytes:
    """Reads a reply's body, and returns its first chunk.

    A body that is cut short is not an error, since the reply's status still counts.
    """
    start = b""
    received = 0
    with contextlib.suppress(urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError):
        while received <= MAX_REPLY_BYTES and (chunk := reply.raw.read(8192)):
            start = start or chunk
            received += len(chunk)
    return start


def _failure(error: BaseException) -> Result:
    """Returns a result that names only the root cause, since the outer errors quote the URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return (
        TIMED_OUT if isinstance(error, TimeoutError) else Result(Outcome.FAILED, first_line(error))
    )
