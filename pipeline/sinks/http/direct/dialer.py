"""Opens connections without blocking: the name, the address, a proxy's tunnel, and TLS."""

import base64
import contextlib
import errno
import os
import re
import select
import socket
import ssl
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from pipeline.common.threads import in_background
from pipeline.common.tls import client_context
from pipeline.flow import NEVER
from pipeline.sinks.http.request import REPLY_CAP, Endpoint

# Its steps each yield when to go on, unless one of its sockets is ready sooner.
Dial = Generator[float, None, socket.socket]
Watch = Callable[[socket.socket, int], None]  # with the events to wait for

_ADDRESSES_LAST = 60.0
_LOOKUP_POLL = 0.005
_HEAD_START = 0.25  # of each address over the next, as RFC 8305 has it
_PORTS = {"http": 80, "https": 443}


class Dialer:
    def __init__(self, endpoint: Endpoint) -> None:
        url = urlsplit(endpoint.url)
        proxy = urlsplit(endpoint.proxy)
        self._url = url
        self._first_hop = proxy if endpoint.proxy else url
        self._tls = client_context(endpoint.ca_file) if endpoint.is_tls else None
        self._lookup: Future[list[Any]] | None = None
        self._looked_up_at = -NEVER

        self._for_proxy = {}
        if proxy.username or proxy.password:
            login = unquote_to_bytes(f"{proxy.username or ''}:{proxy.password or ''}")
            self._for_proxy["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        host = url.netloc.rstrip(":").removesuffix(f":{_PORTS[url.scheme]}")
        target = (url.path or "/") + (url.query and f"?{url.query}")
        given = {name.lower() for name in endpoint.headers}
        headers = ({} if "host" in given else {"Host": host}) | endpoint.headers
        if endpoint.proxy and not self._tls:
            target = f"http://{host}{target}"
            headers = headers | self._for_proxy
        self.head = f"POST {target} HTTP/1.1\r\n".encode() + header_lines(headers)

    def dial(self, watch: Watch) -> Dial:
        """Raises OSError. Closing it early closes its sockets."""
        sock = yield from self._connect(watch)
        try:
            if self._tls:
                if self._first_hop is not self._url:
                    yield from self._tunnel(sock, watch)
                name = (self._url.hostname or "").rstrip(".")
                sock = self._tls.wrap_socket(sock, False, False, server_hostname=name)
                yield from _shake_hands(sock, watch)
        except BaseException:
            sock.close()
            raise
        watch(sock, select.EPOLLIN)
        return sock

    def _connect(self, watch: Watch) -> Dial:
        try:
            lookup = self._look_up()
            began = time.monotonic()
            while not lookup.done():
                yield (now := time.monotonic()) + max(_LOOKUP_POLL, (now - began) / 8)
            return (yield from _race(lookup.result(), watch))
        except OSError as error:
            host = self._first_hop.hostname
            port = _port(self._first_hop)
            role = "" if self._first_hop is self._url else "the proxy "
            raise OSError(f"cannot connect to {role}{host} port {port}: {error.strerror}") from None

    def _look_up(self) -> Future[list[Any]]:
        lookup = self._lookup
        now = time.monotonic()
        is_old = now > self._looked_up_at + _ADDRESSES_LAST
        if lookup is None or (lookup.done() and (is_old or lookup.exception())):
            host = unquote_to_bytes(self._first_hop.hostname or "")
            port = _port(self._first_hop)
            lookup = in_background(lambda: socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM))
            self._lookup = lookup
            self._looked_up_at = now
        return lookup

    def _tunnel(self, sock: socket.socket, watch: Watch) -> Generator[float, None, None]:
        host = f"{re.sub(r':[0-9]*$', '', self._url.netloc)}:{_port(self._url)}"
        headers = header_lines({"Host": host} | self._for_proxy)
        sock.sendall(b"CONNECT %b HTTP/1.1\r\n%b\r\n" % (host.encode(), headers))
        watch(sock, select.EPOLLIN)
        head = b""
        while not re.search(rb"\n\r?\n", head):
            yield NEVER
            with contextlib.suppress(BlockingIOError):
                head += (part := sock.recv(4096))
                if not part or len(head) > REPLY_CAP:
                    raise OSError("the proxy opened no tunnel")
        status = re.match(rb"HTTP/\S+ ([0-9]{3})", head)
        if not (status and status[1].startswith(b"2")):
            answer = f"HTTP {status[1].decode()}" if status else "its answer is not HTTP"
            raise OSError(f"the proxy opened no tunnel: {answer}")


def header_lines(headers: dict[str, str]) -> bytes:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()


def _port(url: SplitResult) -> int:
    return url.port or _PORTS[url.scheme]


def _race(addresses: list[Any], watch: Watch) -> Dial:
    """The first of them to connect. It moves to the front, for the next time."""
    untried = addresses[::-1]
    next_at = -NEVER
    failure = 0
    trying: dict[socket.socket, Any] = {}
    try:
        while untried or trying:
            if untried and (not trying or time.monotonic() >= next_at):
                address = untried.pop()
                next_at = time.monotonic() + _HEAD_START
                try:
                    sock = socket.socket(address[0], socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                except OSError as error:
                    failure = error.errno or 0
                    continue
                trying[sock] = address
                watch(sock, select.EPOLLOUT)
            for sock, address in list(trying.items()):
                code = sock.connect_ex(address[4])  # Called again, it says how that is going.
                if code in (0, errno.EISCONN):
                    del trying[sock]
                    addresses.sort(key=address.__ne__)
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return sock
                if code not in (errno.EINPROGRESS, errno.EALREADY):
                    del trying[sock]
                    sock.close()
                    failure = code
            if trying:
                yield next_at if untried else NEVER
    finally:
        for sock in trying:
            sock.close()
    raise OSError(failure, os.strerror(failure))


def _shake_hands(sock: ssl.SSLSocket, watch: Watch) -> Generator[float, None, None]:
    while True:
        try:
            return sock.do_handshake()
        except ssl.SSLWantReadError:
            watch(sock, select.EPOLLIN)
        except ssl.SSLWantWriteError:
            watch(sock, select.EPOLLOUT)
        yield NEVER
