"""HTTP by libcurl's multi interface: many requests at once on one thread."""

import contextlib
import select
from collections.abc import Sequence
from typing import Any

import pycurl

from pipeline.flow import NEVER
from pipeline.flow.sizing import SinkPlan
from pipeline.sinks.http import REPLY_CAP, TIMED_OUT, Endpoint, result_of
from pipeline.sinks.transport import Sent
from pipeline.work import Fate, Parcel, Result

# libcurl searches a multi handle's connections one by one, so many small pools beat a large one.
_POOL_SIZE = 32
_EPOLL_EVENTS = {
    pycurl.POLL_NONE: 0,
    pycurl.POLL_IN: select.EPOLLIN,
    pycurl.POLL_OUT: select.EPOLLOUT,
    pycurl.POLL_INOUT: select.EPOLLIN | select.EPOLLOUT,
}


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
    def __init__(self, epoll: select.epoll, owners: dict[int, "_Pool"]) -> None:
        self._epoll, self._owners = epoll, owners
        self.multi: Any = pycurl.CurlMulti()
        self.multi.setopt(pycurl.M_MAXCONNECTS, _POOL_SIZE)
        self.multi.setopt(pycurl.M_SOCKETFUNCTION, self._on_socket)
        self.idle: list[_Request] = []
        self.busy = 0
        self.wake_at = NEVER

    def _on_socket(self, what: int, fd: int, _multi: object, _data: object) -> None:
        if what == pycurl.POLL_REMOVE:
            del self._owners[fd]
            with contextlib.suppress(OSError):  # Closing it has removed it already.
                self._epoll.unregister(fd)
        elif fd in self._owners:
            self._epoll.modify(fd, _EPOLL_EVENTS[what])
        else:
            self._owners[fd] = self
            self._epoll.register(fd, _EPOLL_EVENTS[what])


class CurlTransport:
    def __init__(self, sink: SinkPlan, requests: int) -> None:
        self._endpoint = Endpoint(sink)
        self._headers = [f"{name}: {value}" for name, value in self._endpoint.headers.items()]
        self._headers += ["Expect:"]
        self._epoll = select.epoll()
        self._owners: dict[int, _Pool] = {}
        self._pools = [_Pool(self._epoll, self._owners) for _ in range(-(-requests // _POOL_SIZE))]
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
            for batch in batches[done : done + _POOL_SIZE - pool.busy]:
                request = pool.idle.pop() if pool.idle else self._new_request()
                request.batch, request.received = batch, 0
                body = endpoint.body(batch)
                request.setopt(pycurl.POSTFIELDS, body)
                if endpoint.is_signed:
                    signature = [f"{k}: {v}" for k, v in endpoint.signature(batch, body).items()]
                    request.setopt(pycurl.HTTPHEADER, self._headers + signature)
                pool.multi.add_handle(request)
                pool.busy += 1
                pool.wake_at = now
                done += 1

    def collect(self, now: float) -> list[Sent]:
        stirred = set()
        for fd, _ in self._epoll.poll(0):
            if pool := self._owners.get(fd):
                pool.multi.socket_action(fd, 0)
                stirred.add(pool)
        for pool in self._pools:
            if pool.wake_at <= now:
                pool.multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
                stirred.add(pool)
        sent: list[Sent] = []
        for pool in stirred:
            self._harvest(pool, sent)
            wait_ms = pool.multi.timeout()
            pool.wake_at = now + wait_ms / 1000 if pool.busy and wait_ms >= 0 else NEVER
        return sent

    def _harvest(self, pool: _Pool, sent: list[Sent]) -> None:
        _, completed, broken = pool.multi.info_read()
        ended = [(request, request.result()) for request in completed]
        ended += [(request, request.result(code, message)) for request, code, message in broken]
        for request, result in ended:
            pool.multi.remove_handle(request)
            pool.idle.append(request)
            sent.append((request.batch, result))
            request.batch = []
        pool.busy -= len(ended)

    def _new_request(self) -> _Request:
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
            pycurl.WRITEFUNCTION: request.on_body,
        }
        for option, value in options.items():
            request.setopt(option, value)
        request.unsetopt(pycurl.CAPATH)  # Or the system's roots would be trusted beside ca_file.
        return request
