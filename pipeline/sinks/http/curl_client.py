"""An HTTP client on libcurl's multi interface, which makes many requests at once on one thread.

libcurl's socket callbacks would call into Python twice for each request, so they are not used.
Instead, each connection is added to an epoll set once, when it opens. Requests are grouped in
pools, and an event on a socket makes the transport drive that socket's pool, by calling libcurl's
`perform`.

The epoll set is edge-triggered, since an idle connection that the server has closed stays readable.
But one `perform` may not read all that has arrived, and no new event would announce the rest. So a
pool with requests in flight is also driven on a timer.
"""

import select
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import pycurl

from pipeline.common.tls import trusted_roots
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.http.request import (
    KEPT_BODY_BYTES,
    MAX_REPLY_BYTES,
    Endpoint,
    parse_retry_after,
    result_of,
)
from pipeline.sinks.interface import TIMED_OUT, Sent

# libcurl scans all of a pool's requests and connections at each call, so many small pools are
# faster than one large pool.
_POOL_SIZE = 32
# A pool with requests in flight is driven after a pause even if its sockets have no events, and
# each pause is twice as long as the last. The short pause is used when a reply may be half read.
# The usual pause catches progress that causes no socket event, such as the end of a name lookup.
_SHORT_PAUSE = 0.0005
_USUAL_PAUSE = 0.06
_MAX_PAUSE = 0.25
# libcurl sends a body of up to this size in the same call as its headers.
_SMALL_BODY = 8192


class _Request:
    """A curl handle that is set up once, and then used for one request after another."""

    def __init__(self, endpoint: Endpoint, headers: list[str]) -> None:
        self.handle = pycurl.Curl()
        self._endpoint = endpoint
        self.headers = headers
        self._reply_start = b""
        self.retry_after = b""
        self.batch: list[Event] = []
        self.received = 0
        self.uploaded = 0
        self.needs_new_connection = False
        self.is_large = False

    def upload_advanced(self) -> bool:
        """Returns whether more of the body has been sent since the last call."""
        before = self.uploaded
        self.uploaded = self.handle.getinfo(pycurl.SIZE_UPLOAD_T)
        return bool(self.uploaded != before)

    def on_header(self, line: bytes) -> None:
        """Keeps Retry-After, since libcurl would read an RFC 3339 date's year as seconds."""
        if line[:12].lower() == b"retry-after:":
            self.retry_after = self.retry_after or line[12:]

    def on_body(self, chunk: bytes) -> int | None:
        if self.received < KEPT_BODY_BYTES:
            self._reply_start = self._reply_start[: self.received] + chunk[:KEPT_BODY_BYTES]
        self.received += len(chunk)
        # Returning 0 makes libcurl abort the transfer.
        return 0 if self.received > MAX_REPLY_BYTES else None

    def should_repeat(self, error: int) -> bool:
        """Returns whether a request that failed should be repeated once on a new connection.

        libcurl repeats some failed requests on reused connections itself, but never after a
        timeout.
        """
        info = self.handle.getinfo
        if self.needs_new_connection or info(pycurl.RESPONSE_CODE) >= 200:
            return False
        was_sent = info(pycurl.REQUEST_SIZE) or info(pycurl.PRETRANSFER_TIME)
        # libcurl gives up when a write fails, although the server may have sent a refusal first.
        # The repeat uses `Expect: 100-continue`, so that the refusal is read before the body is
        # sent.
        is_cut_short = self.is_large and error == pycurl.E_SEND_ERROR
        return bool(is_cut_short or (was_sent and not info(pycurl.NUM_CONNECTS)))

    def result(self, error: int, message: str) -> Result:
        if error == pycurl.E_OPERATION_TIMEDOUT:
            return TIMED_OUT
        status = self.handle.getinfo(pycurl.RESPONSE_CODE)
        # If a status has arrived, it counts even if the body was then cut short.
        if error and status < 200:
            return Result(Outcome.FAILED, message or f"curl error {error}")
        if 200 <= status < 300 and not self._endpoint.is_refusal:
            return result_of(status)
        wait = parse_retry_after(self.retry_after.decode("latin-1"), time.time())
        return self._endpoint.result(status, wait, self._reply_start[: self.received])


class _Pool:
    def __init__(self) -> None:
        self.multi: Any = pycurl.CurlMulti()
        self.multi.setopt(pycurl.M_MAXCONNECTS, _POOL_SIZE)
        self.requests: dict[pycurl.Curl, _Request] = {}
        self.idle: list[_Request] = []
        self.large_requests: set[_Request] = set()
        self.to_repeat: list[Sent] = []
        self.in_flight = 0
        self.socket_events = 0
        # `close_idle` resets this flag, and spares a pool that has been used since.
        self.is_used = False
        self.pause = _USUAL_PAUSE
        self.wake_at = NEVER

    def drive(self, now: float) -> list[Sent]:
        """Lets libcurl work, sets the time for the next call, and returns the sends that ended."""
        _, running = self.multi.perform()
        sent = self._take_finished() if running < self.in_flight else []
        # A socket event that did not end a request may have left a reply half read.
        if self.socket_events > len(sent):
            self.pause = _SHORT_PAUSE
        self.socket_events = 0
        self.wake_at = NEVER
        if sum(request.upload_advanced() for request in self.large_requests):
            self.wake_at = now
        elif self.in_flight:
            wait_ms = self.multi.timeout()
            self.wake_at = now + min(self.pause, wait_ms / 1000 if wait_ms >= 0 else NEVER)
            self.pause = min(self.pause * 2, _MAX_PAUSE)
        return sent

    def _take_finished(self) -> list[Sent]:
        _, completed, broken = self.multi.info_read()
        sent: list[Sent] = []
        for handle, error, message in [(handle, 0, "") for handle in completed] + broken:
            request = self.requests[handle]
            ended = self.to_repeat if error and request.should_repeat(error) else sent
            ended.append((request.batch, request.result(error, message)))
            self.multi.remove_handle(handle)
            if request.needs_new_connection:
                request.needs_new_connection = False
                handle.setopt(pycurl.FRESH_CONNECT, 0)
                handle.setopt(pycurl.HTTPHEADER, request.headers)
            request.batch = []
            self.idle.append(request)
            self.large_requests.discard(request)
        self.in_flight -= len(completed) + len(broken)
        return sent

    def close(self) -> None:
        self.multi.close()
        for handle in self.requests:
            handle.close()


class CurlTransport:
    def __init__(self, endpoint: Endpoint, requests: int) -> None:
        self._endpoint = endpoint
        self._headers = [f"{name}: {value}" for name, value in self._endpoint.headers.items()]
        given = {name.lower() for name in self._endpoint.headers}
        # A header with no value stops libcurl from adding its own.
        self._headers += [f"{name}:" for name in ("accept", "expect") if name not in given]
        # The URL is parsed once here, so that libcurl does not parse it for each request.
        self._url = pycurl.CurlUrl(self._endpoint.url)
        self._roots = trusted_roots(endpoint.ca_file)
        self._epoll = select.epoll()
        self._pools_by_fd: dict[int, _Pool] = {}
        self._pools = [_Pool() for _ in range(-(-requests // _POOL_SIZE))]
        # These pools take no new requests, and are closed when their last request ends.
        self._closing: list[_Pool] = []
        self._shared = pycurl.CurlShare()
        self._shared.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_DNS)
        self._shared.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_SSL_SESSION)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def wake_at(self) -> float:
        return min([pool.wake_at for pool in self._pools + self._closing])

    def start(
        self, batches: Sequence[list[Event]], now: float, *, on_new_connection: bool = False
    ) -> None:
        endpoint = self._endpoint
        done = 0
        # The pools are filled in order, so that a light load keeps reusing the same connections.
        for pool in self._pools:
            if done == len(batches):
                return
            if not (part := batches[done : done + _POOL_SIZE - pool.in_flight]):
                continue
            for batch in part:
                request = pool.idle.pop() if pool.idle else self._new_request(pool)
                request.batch = batch
                request.received = 0
                request.retry_after = b""
                body = endpoint.body(batch)
                request.handle.setopt(pycurl.POSTFIELDS, body)
                request.is_large = len(body) > _SMALL_BODY
                if request.is_large:
                    request.uploaded = 0
                    pool.large_requests.add(request)
                if endpoint.signer or on_new_connection:
                    extra_headers = [
                        f"{k}: {v}" for k, v in endpoint.signature(batch, body).items()
                    ]
                    if on_new_connection and request.is_large:
                        extra_headers.append("Expect: 100-continue")
                    request.handle.setopt(pycurl.HTTPHEADER, extra_headers + self._headers)
                if on_new_connection:
                    request.needs_new_connection = True
                    request.handle.setopt(pycurl.FRESH_CONNECT, 1)
                pool.multi.add_handle(request.handle)
            done += len(part)
            pool.in_flight += len(part)
            pool.is_used = True
            pool.wake_at = now
            pool.pause = min(pool.pause, _USUAL_PAUSE)

    def collect(self, now: float) -> list[Sent]:
        for fd, _ in self._epoll.poll(0):
            pool = self._pools_by_fd[fd]
            pool.wake_at = now
            pool.socket_events += 1
        sent = []
        for pool in self._pools + self._closing:
            if pool.wake_at <= now:
                sent += pool.drive(now)
            if pool.to_repeat:
                self._repeat_requests(pool, now)
        for pool in [pool for pool in self._closing if not pool.in_flight]:
            self._closing.remove(pool)
            pool.close()
        return sent

    def close_idle(self) -> None:
        """Closes the unused pools. In a pool that is in use, libcurl closes idle connections."""
        for index, pool in enumerate(self._pools):
            if pool.requests and not (pool.is_used or pool.in_flight):
                pool.close()
                self._pools[index] = _Pool()
            pool.is_used = False

    def _repeat_requests(self, pool: _Pool, now: float) -> None:
        to_repeat = pool.to_repeat
        pool.to_repeat = []
        if pool in self._pools and any(result is TIMED_OUT for _, result in to_repeat):
            # After a timeout, the other connections are probably dead too, so all pools are
            # replaced.
            self._closing += self._pools
            self._pools = [_Pool() for _ in self._pools]
        self.start([batch for batch, _ in to_repeat], now, on_new_connection=True)

    def _watch(self, pool: _Pool, fd: int, _purpose: int) -> int:
        """Adds a new socket to the epoll set. Closing the socket removes it again."""
        self._pools_by_fd[fd] = pool
        self._epoll.register(fd, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
        return pycurl.SOCKOPT_OK

    def _new_request(self, pool: _Pool) -> _Request:
        request = _Request(self._endpoint, self._headers)
        pool.requests[request.handle] = request
        options: dict[int, Any] = {
            pycurl.CURLU: self._url,
            pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.HTTPHEADER: self._headers,
            pycurl.PROXY: self._endpoint.proxy,
            pycurl.NOPROXY: "",
            pycurl.NOSIGNAL: 1,
            pycurl.MAXAGE_CONN: 55,
            # libcurl allocates this buffer for each request, so single events get the smallest size
            # that it allows.
            pycurl.UPLOAD_BUFFERSIZE: 2**17 if self._endpoint.is_batched else 2**14,
            pycurl.TIMEOUT_MS: round(self._endpoint.timeout * 1000),
            pycurl.EXPECT_100_TIMEOUT_MS: 200,
            pycurl.SHARE: self._shared,
            pycurl.SOCKOPTFUNCTION: partial(self._watch, pool),
            pycurl.HEADERFUNCTION: request.on_header,
            pycurl.WRITEFUNCTION: request.on_body,
        }
        for option, value in options.items():
            request.handle.setopt(option, value)
        for option, path in zip((pycurl.CAINFO, pycurl.CAPATH), self._roots, strict=True):
            if path:
                request.handle.setopt(option, path)
            else:
                request.handle.unsetopt(option)
        return request
