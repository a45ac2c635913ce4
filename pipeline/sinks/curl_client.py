"""HTTP by libcurl's multi interface: many requests at once on one thread.

libcurl's socket callbacks would enter Python twice for each request. Instead each connection joins
an epoll set once, when it opens, and a pool of requests is driven whenever one of its sockets stirs.
"""

import select
from collections.abc import Sequence
from functools import partial
from typing import Any

import pycurl

from pipeline.flow import NEVER
from pipeline.flow.sizing import SinkPlan
from pipeline.sinks.http import REPLY_CAP, TIMED_OUT, Endpoint, result_of
from pipeline.sinks.transport import Sent
from pipeline.work import Fate, Parcel, Result

# libcurl visits a pool's requests and connections one by one, so many small pools beat a large one.
_POOL_SIZE = 32
# A name that has resolved stirs no socket, so a busy pool is also driven now and then.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.03, 0.25


class _Request(pycurl.Curl):
    """A handle that is set up once and used for one request after another."""

    batch: list[Parcel]
    received = 0

    def on_body(self, chunk: bytes) -> int | None:
        self.received += len(chunk)
        return 0 if self.received > REPLY_CAP else None  # A short count aborts the transfer.

    def result(self, error: int = 0, message: str = "") -> Result:
        if error == pycurl.E_OPERATION_TIMEDOUT:
            return TIMED_OUT
        if error and self.received <= REPLY_CAP:
            return Result(Fate.FAILED, message or f"curl error {error}")
        status = self.getinfo(pycurl.RESPONSE_CODE)
        if 200 <= status < 300:
            return result_of(status)
        return result_of(status, self.getinfo(pycurl.RETRY_AFTER))


class _Pool:
    def __init__(self) -> None:
        self.multi: Any = pycurl.CurlMulti()
        self.multi.setopt(pycurl.M_MAXCONNECTS, _POOL_SIZE)
        self.idle: list[_Request] = []
        self.busy = 0
        self.pause = _FIRST_PAUSE
        self.wake_at = NEVER

    def drive(self, now: float) -> list[Sent]:
        _, running = self.multi.perform()
        sent = self._harvest() if running < self.busy else []
        self.wake_at = NEVER
        if self.busy:
            wait_ms = self.multi.timeout()
            self.wake_at = now + min(self.pause, wait_ms / 1000 if wait_ms >= 0 else NEVER)
            self.pause = min(self.pause * 2, _LONGEST_PAUSE)
        return sent

    def _harvest(self) -> list[Sent]:
        _, completed, broken = self.multi.info_read()
        sent = [(request.batch, request.result()) for request in completed]
        for request, code, message in broken:
            completed.append(request)
            sent.append((request.batch, request.result(code, message)))
        for request in completed:
            self.multi.remove_handle(request)
            request.batch = []
        self.idle += completed
        self.busy -= len(completed)
        return sent


class CurlTransport:
    def __init__(self, sink: SinkPlan, requests: int) -> None:
        self._endpoint = Endpoint(sink)
        self._headers = [f"{name}: {value}" for name, value in self._endpoint.headers.items()]
        self._headers += ["Expect:"]
        self._epoll = select.epoll()
        self._owners: dict[int, _Pool] = {}
        self._pools = [_Pool() for _ in range(-(-requests // _POOL_SIZE))]
        self._shared = pycurl.CurlShare()
        self._shared.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_DNS)
        self._shared.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_SSL_SESSION)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def wake_at(self) -> float:
        return min([pool.wake_at for pool in self._pools])

    def start(self, batches: Sequence[list[Parcel]], now: float) -> None:
        endpoint, done = self._endpoint, 0
        for pool in self._pools:  # Always the first pools, so that a light load reuses its lines.
            if done == len(batches):
                return
            if not (part := batches[done : done + _POOL_SIZE - pool.busy]):
                continue
            for batch in part:
                request = pool.idle.pop() if pool.idle else self._new_request(pool)
                request.batch, request.received = batch, 0
                body = endpoint.body(batch)
                request.setopt(pycurl.POSTFIELDS, body)
                if endpoint.is_signed:
                    signature = [f"{k}: {v}" for k, v in endpoint.signature(batch, body).items()]
                    request.setopt(pycurl.HTTPHEADER, self._headers + signature)
                pool.multi.add_handle(request)
            done += len(part)
            pool.busy += len(part)
            pool.wake_at, pool.pause = now, _FIRST_PAUSE

    def collect(self, now: float) -> list[Sent]:
        for fd, _ in self._epoll.poll(0):
            pool = self._owners[fd]
            pool.wake_at, pool.pause = now, _FIRST_PAUSE
        return [sent for pool in self._pools if pool.wake_at <= now for sent in pool.drive(now)]

    def _watch(self, pool: _Pool, fd: int, _purpose: int) -> int:
        """Closing the socket takes it out of the set."""
        self._owners[fd] = pool
        self._epoll.register(fd, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
        return pycurl.SOCKOPT_OK

    def _new_request(self, pool: _Pool) -> _Request:
        request = _Request()
        options: dict[int, Any] = {
            pycurl.URL: self._endpoint.url,
            pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.HTTPHEADER: self._headers,
            pycurl.PROXY: "",
            pycurl.NOSIGNAL: 1,
            pycurl.TIMEOUT_MS: round(self._endpoint.timeout * 1000),
            pycurl.CAINFO: self._endpoint.ca_file,
            pycurl.SHARE: self._shared,
            pycurl.SOCKOPTFUNCTION: partial(self._watch, pool),
            pycurl.WRITEFUNCTION: request.on_body,
        }
        for option, value in options.items():
            request.setopt(option, value)
        request.unsetopt(pycurl.CAPATH)  # Or the system's roots would be trusted beside ca_file.
        return request
