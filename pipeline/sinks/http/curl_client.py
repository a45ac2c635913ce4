"""HTTP by libcurl's multi interface: many requests at once on one thread.

libcurl's socket callbacks would enter Python twice for each request. Instead each connection joins
an epoll set once, when it opens, and a pool of requests is driven when one of its sockets stirs.
The set is edge-triggered, since an idle connection that the server closed stays readable. libcurl
does only so much in one call, so a pool that may have left work undone is driven again.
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
    REPLY_CAP,
    REPLY_START,
    Endpoint,
    parse_retry_after,
    result_of,
)
from pipeline.sinks.interface import TIMED_OUT, Sent

# libcurl visits a pool's requests and connections one by one, so many small pools beat a large one.
_POOL_SIZE = 32
# Pauses before a busy pool is driven unstirred, each double the last. They start short if a reply
# may be half read. The usual one is for what stirs no socket, such as a name that has resolved.
_SHORT_PAUSE = 0.0005
_USUAL_PAUSE = 0.06
_LONGEST_PAUSE = 0.25
_SMALL_BODY = 8192  # goes out with its headers in one call


class _Request:
    """A handle that is set up once and used for one request after another."""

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
        before = self.uploaded
        self.uploaded = self.handle.getinfo(pycurl.SIZE_UPLOAD_T)
        return bool(self.uploaded != before)

    def on_header(self, line: bytes) -> None:
        """libcurl's own reading of Retry-After takes an RFC 3339 date's year for seconds."""
        if line[:12].lower() == b"retry-after:":
            self.retry_after = self.retry_after or line[12:]

    def on_body(self, chunk: bytes) -> int | None:
        if self.received < REPLY_START:
            self._reply_start = self._reply_start[: self.received] + chunk[:REPLY_START]
        self.received += len(chunk)
        return 0 if self.received > REPLY_CAP else None  # A short count aborts the transfer.

    def is_to_be_made_again(self, error: int) -> bool:
        """libcurl itself makes some of these again, but never after a timeout."""
        info = self.handle.getinfo
        if self.needs_new_connection or info(pycurl.RESPONSE_CODE) >= 200:
            return False
        was_made = info(pycurl.REQUEST_SIZE) or info(pycurl.PRETRANSFER_TIME)
        # libcurl gives up at a failed write, though a refusal may be there to read.
        is_cut_short = self.is_large and error == pycurl.E_SEND_ERROR
        return bool(is_cut_short or (was_made and not info(pycurl.NUM_CONNECTS)))

    def result(self, error: int, message: str) -> Result:
        if error == pycurl.E_OPERATION_TIMEDOUT:
            return TIMED_OUT
        status = self.handle.getinfo(pycurl.RESPONSE_CODE)
        if error and status < 200:  # Once there is a status, a body cut short does not undo it.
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
        self.large: set[_Request] = set()
        self.unanswered: list[Sent] = []  # to be made again
        self.busy = 0
        self.stirs = 0
        self.is_used = False  # since the last look for idle ones
        self.pause = _USUAL_PAUSE
        self.wake_at = NEVER

    def drive(self, now: float) -> list[Sent]:
        _, running = self.multi.perform()
        sent = self._harvest() if running < self.busy else []
        if self.stirs > len(sent):
            self.pause = _SHORT_PAUSE
        self.stirs = 0
        self.wake_at = NEVER
        if sum(request.upload_advanced() for request in self.large):
            self.wake_at = now
        elif self.busy:
            wait_ms = self.multi.timeout()
            self.wake_at = now + min(self.pause, wait_ms / 1000 if wait_ms >= 0 else NEVER)
            self.pause = min(self.pause * 2, _LONGEST_PAUSE)
        return sent

    def _harvest(self) -> list[Sent]:
        _, completed, broken = self.multi.info_read()
        sent: list[Sent] = []
        for handle, error, message in [(handle, 0, "") for handle in completed] + broken:
            request = self.requests[handle]
            ended = self.unanswered if error and request.is_to_be_made_again(error) else sent
            ended.append((request.batch, request.result(error, message)))
            self.multi.remove_handle(handle)
            if request.needs_new_connection:
                request.needs_new_connection = False
                handle.setopt(pycurl.FRESH_CONNECT, 0)
                handle.setopt(pycurl.HTTPHEADER, request.headers)
            request.batch = []
            self.idle.append(request)
            self.large.discard(request)
        self.busy -= len(completed) + len(broken)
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
        self._headers += [f"{name}:" for name in ("accept", "expect") if name not in given]  # Off.
        self._url = pycurl.CurlUrl(self._endpoint.url)  # parsed once, not for each request
        self._roots = trusted_roots(endpoint.ca_file)
        self._epoll = select.epoll()
        self._owners: dict[int, _Pool] = {}
        self._pools = [_Pool() for _ in range(-(-requests // _POOL_SIZE))]
        self._closing: list[_Pool] = []  # They take no more requests.
        self._shared = pycurl.CurlShare()
        self._shared.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_DNS)
        self._shared.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_SSL_SESSION)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def wake_at(self) -> float:
        return min([pool.wake_at for pool in self._pools + self._closing])

    def start(self, batches: Sequence[list[Event]], now: float, *, anew: bool = False) -> None:
        endpoint = self._endpoint
        done = 0
        for pool in self._pools:  # The first pools first, so that a light load reuses connections.
            if done == len(batches):
                return
            if not (part := batches[done : done + _POOL_SIZE - pool.busy]):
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
                    pool.large.add(request)
                if endpoint.signer or anew:
                    more = [f"{k}: {v}" for k, v in endpoint.signature(batch, body).items()]
                    more += ["Expect: 100-continue"] * (anew and request.is_large)
                    request.handle.setopt(pycurl.HTTPHEADER, more + self._headers)
                if anew:
                    request.needs_new_connection = True
                    request.handle.setopt(pycurl.FRESH_CONNECT, 1)
                pool.multi.add_handle(request.handle)
            done += len(part)
            pool.busy = pool.busy + len(part)
            pool.is_used = True
            pool.wake_at = now
            pool.pause = min(pool.pause, _USUAL_PAUSE)

    def collect(self, now: float) -> list[Sent]:
        for fd, _ in self._epoll.poll(0):
            pool = self._owners[fd]
            pool.wake_at = now
            pool.stirs = pool.stirs + 1
        sent = []
        for pool in self._pools + self._closing:
            if pool.wake_at <= now:
                sent += pool.drive(now)
            if pool.unanswered:
                self._start_again(pool, now)
        for pool in [pool for pool in self._closing if not pool.busy]:
            self._closing.remove(pool)
            pool.close()
        return sent

    def close_idle(self) -> None:
        """Within a pool that is in use, libcurl closes them."""
        for index, pool in enumerate(self._pools):
            if pool.requests and not (pool.is_used or pool.busy):
                pool.close()
                self._pools[index] = _Pool()
            pool.is_used = False

    def _start_again(self, pool: _Pool, now: float) -> None:
        unanswered = pool.unanswered
        pool.unanswered = []
        if pool in self._pools and any(result is TIMED_OUT for _, result in unanswered):
            self._closing += self._pools
            self._pools = [_Pool() for _ in self._pools]
        self.start([batch for batch, _ in unanswered], now, anew=True)

    def _watch(self, pool: _Pool, fd: int, _purpose: int) -> int:
        """Closing the socket takes it out of the set."""
        self._owners[fd] = pool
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
            # It is allocated for each request, so it is the least allowed where bodies are small.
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
            request.handle.setopt(option, path) if path else request.handle.unsetopt(option)
        return request
