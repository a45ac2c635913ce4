"""Opens connections without blocking: the name lookup, TCP, a proxy's tunnel, and TLS."""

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
from pipeline.sinks.http.request import MAX_REPLY_BYTES, Endpoint

# A Dial is a generator that returns a connected socket. Whenever it must wait, it yields the time
# at which to resume it. The caller resumes it sooner if one of its sockets is ready.
Dial = Generator[float, None, socket.socket]
# A Dial calls a Watch to say which epoll events it is waiting for on a socket.
Watch = Callable[[socket.socket, int], None]

_DNS_CACHE_SECONDS = 60.0
_MIN_LOOKUP_POLL = 0.005
# Each address gets this many seconds before the next is tried too, as in RFC 8305.
_HEAD_START = 0.25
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

        self._proxy_headers = {}
        if proxy.username or proxy.password:
            login = unquote_to_bytes(f"{proxy.username or ''}:{proxy.password or ''}")
            self._proxy_headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        host = url.netloc.rstrip(":").removesuffix(f":{_PORTS[url.scheme]}")
        target = (url.path or "/") + (url.query and f"?{url.query}")
        given = {name.lower() for name in endpoint.headers}
        headers = ({} if "host" in given else {"Host": host}) | endpoint.headers
        if endpoint.proxy and not self._tls:
            target = f"http://{host}{target}"
            headers = headers | self._proxy_headers
        # Every request starts with these bytes.
        self.head = f"POST {target} HTTP/1.1\r\n".encode() + header_lines(headers)

    def dial(self, watch: Watch) -> Dial:
        """Opens a connection, or raises OSError. Closing the generator early closes its sockets."""
        sock = yield from self._connect(watch)
        try:
            if self._tls:
                if self._first_hop is not self._url:
                    yield from self._tunnel(sock, watch)
                name = (self._url.hostname or "").rstrip(".")
                sock = self._tls.wrap_socket(
                    sock, do_handshake_on_connect=False, server_hostname=name
                )
                yield from _tls_handshake(sock, watch)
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
                # The longer a lookup takes, the less often it is polled.
                now = time.monotonic()
                yield now + max(_MIN_LOOKUP_POLL, (now - began) / 8)
            return (yield from _connect_to_first(lookup.result(), watch))
        except OSError as error:
            host = self._first_hop.hostname
            port = _port(self._first_hop)
            role = "" if self._first_hop is self._url else "the proxy "
            raise OSError(f"cannot connect to {role}{host} port {port}: {error.strerror}") from None

    def _look_up(self) -> Future[list[Any]]:
        """Returns the name lookup that all dials share. An old or failed lookup is repeated."""
        lookup = self._lookup
        now = time.monotonic()
        is_old = now > self._looked_up_at + _DNS_CACHE_SECONDS
        if lookup is None or (lookup.done() and (is_old or lookup.exception())):
            host = unquote_to_bytes(self._first_hop.hostname or "")
            port = _port(self._first_hop)
            lookup = in_background(lambda: socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM))
            self._lookup = lookup
            self._looked_up_at = now
        return lookup

    def _tunnel(self, sock: socket.socket, watch: Watch) -> Generator[float, None, None]:
        host = f"{re.sub(r':[0-9]*$', '', self._url.netloc)}:{_port(self._url)}"
        headers = header_lines({"Host": host} | self._proxy_headers)
        sock.sendall(b"CONNECT %b HTTP/1.1\r\n%b\r\n" % (host.encode(), headers))
        watch(sock, select.EPOLLIN)
        head = b""
        while not re.search(rb"\n\r?\n", head):
            yield NEVER
            with contextlib.suppress(BlockingIOError):
                part = sock.recv(4096)
                head += part
                if not part or len(head) > MAX_REPLY_BYTES:
                    raise OSError("the proxy opened no tunnel")
        status = re.match(rb"HTTP/\S+ ([0-9]{3})", head)
        if not (status and status[1].startswith(b"2")):
            answer = f"HTTP {status[1].decode()}" if status else "its answer is not HTTP"
            raise OSError(f"the proxy opened no tunnel: {answer}")


def header_lines(headers: dict[str, str]) -> bytes:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()


def _port(url: SplitResult) -> int:
    return url.port or _PORTS[url.scheme]


def _connect_to_first(addresses: list[Any], watch: Watch) -> Dial:
    """Tries the addresses in a staggered race, and returns the first socket that connects.

    The winner moves to the front of `addresses`, so that the next dial tries it first.
    """
    untried = addresses[::-1]
    next_at = -NEVER
    failure = 0
    connecting: dict[socket.socket, Any] = {}
    try:
        while untried or connecting:
            if untried and (not connecting or time.monotonic() >= next_at):
                address = untried.pop()
                next_at = time.monotonic() + _HEAD_START
                try:
                    sock = socket.socket(address[0], socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                except OSError as error:
                    failure = error.errno or 0
                    continue
                connecting[sock] = address
                watch(sock, select.EPOLLOUT)
            for sock, address in list(connecting.items()):
                # The first call starts to connect, and later calls report how that is going.
                code = sock.connect_ex(address[4])
                if code in (0, errno.EISCONN):
                    del connecting[sock]
                    addresses.sort(key=address.__ne__)
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return sock
                if code not in (errno.EINPROGRESS, errno.EALREADY):
                    del connecting[sock]
                    sock.close()
                    failure = code
            if connecting:
                yield next_at if untried else NEVER
    finally:
        for sock in connecting:
            sock.close()
    raise OSError(failure, os.strerror(failure))


def _tls_handshake(sock: ssl.SSLSocket, watch: Watch) -> Generator[float, None, None]:
    while True:
        try:
            return sock.do_handshake()
        except ssl.SSLWantReadError:
            watch(sock, select.EPOLLIN)
        except ssl.SSLWantWriteError:
            watch(sock, select.EPOLLOUT)
        yield NEVER
