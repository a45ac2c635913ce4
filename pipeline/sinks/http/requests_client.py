"""HTTP by `requests`, on a pool of threads."""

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
from pipeline.sinks.http.request import REPLY_CAP, Endpoint, parse_retry_after
from pipeline.sinks.interface import TIMED_OUT, Sent
from pipeline.sinks.threaded import Send, ThreadedTransport

_CHUNK = 16 * 1024
_REFUSAL = re.compile(rb"(^|\r\n\r\n)HTTP/\S+ [3-9]")

_thread = threading.local()


class _Post(Send):
    needs_new_connection = False
    is_unanswered_on_kept_connection = False
    early_reply = b""  # what came while the body was still being sent


class _Prefixed(io.RawIOBase):
    def __init__(self, prefix: bytes, rest: io.BufferedReader) -> None:
        self._prefix = io.BytesIO(prefix)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._prefix.readinto(buffer) or self._rest.readinto1(buffer)


class _FinalResponse(http.client.HTTPResponse):
    """Skips every interim reply, as curl does. Its parent skips only 100."""

    def begin(self) -> None:
        if early := _thread.post.early_reply:
            self.fp = io.BufferedReader(_Prefixed(early, self.fp))
        super().begin()
        _thread.post.is_unanswered_on_kept_connection = False
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


def _send_unless_refused(sock: socket.socket, data: bytes, post: _Post) -> None:
    """A server may refuse a request by its head, and then close or just not read the body."""
    poller = select.poll()
    rest = memoryview(data)
    timeout = sock.gettimeout()
    poller.register(sock, select.POLLIN | select.POLLOUT)
    sock.setblocking(False)
    try:
        while rest and not _REFUSAL.search(post.early_reply):
            ((_, events),) = poller.poll()  # The deadline shuts the socket.
            with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                if events & select.POLLIN and len(post.early_reply) < REPLY_CAP:
                    post.early_reply += (reply := sock.recv(_CHUNK))
                    if not reply:
                        break
                else:
                    rest = rest[sock.send(rest[:_CHUNK]) :]
    except OSError:
        pass  # The reply, or the error, is read next.
    finally:
        sock.settimeout(timeout)
    if rest:
        raise BrokenPipeError  # urllib3 then reads the reply.


def _watched(pool: Any) -> type:
    """A pool class whose connections show the thread's post what happens to them."""

    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        response_class = _FinalResponse
        is_kept = False

        def connect(self) -> None:
            self.is_kept = False
            super().connect()

        def request(self, *args: Any, **kwargs: Any) -> None:
            post = _thread.post
            if self.sock is None:
                self.connect()
            post.is_unanswered_on_kept_connection = self.is_kept
            self.is_kept = True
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

    def proxy_manager_for(self, *args: Any, **options: Any) -> Any:
        manager = super().proxy_manager_for(*args, **options)
        manager.pool_classes_by_scheme = _POOLS
        return manager

    def cert_verify(self, *args: Any, **options: Any) -> None:
        """The context verifies. This would add certifi's roots to it."""


class RequestsTransport(ThreadedTransport[_Post]):
    def __init__(self, endpoint: Endpoint, threads: int) -> None:
        self._endpoint = endpoint
        # With no Session there are no cookies, redirects, proxy variables or netrc.
        self._adapter = _Adapter(endpoint, threads)
        self._template = requests.Request("POST", endpoint.url).prepare()
        self._closed_idle_at = 0.0
        # This comes last, so that a failure above leaves no descriptor open.
        super().__init__(_Post, threads, endpoint.timeout)

    def collect(self, now: float) -> list[Sent]:
        sent = []
        for post, result in self._ended(now):
            if not post.is_unanswered_on_kept_connection:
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
            with self._adapter.send(request, True, endpoint.timeout, proxies=proxies) as reply:
                start = _read_body(reply)
                if post.early_reply:  # Its request was cut short, so it cannot be used again.
                    post.abort()
                wait = parse_retry_after(reply.headers.get("Retry-After", ""), time.time())
                return endpoint.result(reply.status_code, wait, start)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            return _failure(error)


def _read_body(reply: requests.Response) -> bytes:
    """Returns its start. Once there is a status, a body cut short does not undo it."""
    start = b""
    received = 0
    with contextlib.suppress(urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError):
        while received <= REPLY_CAP and (chunk := reply.raw.read(8192)):
            start = start or chunk
            received = received + len(chunk)
    return start


def _failure(error: BaseException) -> Result:
    """Gives the root cause alone: the outer errors quote the URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return (
        TIMED_OUT if isinstance(error, TimeoutError) else Result(Outcome.FAILED, first_line(error))
    )
