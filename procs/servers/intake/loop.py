"""The intake's process, which has an HTTP port, a TCP port and a writer for each stream."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiohttp import web

from procs.runtime.child import Child
from procs.servers import serving
from procs.servers.http import LINGER, HttpServer
from procs.servers.intake.http import HttpIntake
from procs.servers.intake.publisher import Publisher
from procs.servers.intake.tcp import TcpIntake

_TOO_MANY = b'{"error": "the intake has reached intake.max_connections"}'
_TOO_MANY_CONNECTIONS = {
    "tcp": b"",
    "http": b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(_TOO_MANY), _TOO_MANY),
}


def main(child: Child) -> None:
    serving.run(child, partial(_serve, child))


async def _serve(child: Child, stop: asyncio.Event) -> None:
    publisher = Publisher(child)
    tasks = map(asyncio.create_task, (publisher.run(), _take_entries(child, publisher, stop)))
    ended, _ = await asyncio.wait(list(tasks), return_when="FIRST_COMPLETED")
    ended.pop().result()  # Only a bug ends the publisher, and this raises its exception.


async def _take_entries(child: Child, publisher: Publisher, stop: asyncio.Event) -> None:
    settings = child.node.settings.intake
    tcp = TcpIntake(child, publisher)
    routes = [web.post("/entries", HttpIntake(child, publisher).post)]

    def admit(name: str, protocol: Callable[[], asyncio.BaseProtocol]) -> asyncio.BaseProtocol:
        if tcp.connections + http.connections < settings.max_connections:
            return protocol()
        child.status.counts["intake_refused", name, "max_connections"] += 1
        child.repeats.warning("connection_refused", setting="intake.max_connections")
        return _Refusal(_TOO_MANY_CONNECTIONS[name])

    async with HttpServer(routes, settings.stall_timeout) as http:
        ports = [("tcp", settings.tcp, tcp.protocol), ("http", settings.http, http.protocol)]
        tls = serving.reloadable_tls(child, settings.tls_context)
        timeout = settings.stall_timeout
        listeners = [
            await serving.listen(
                f"intake.{name}",
                address,
                partial(admit, name, make),
                tls=tls,
                handshake_timeout=timeout,
            )
            for name, address, make in ports
            if address
        ]
        child.announce(tcp=settings.tcp, http=settings.http)
        await stop.wait()
        for listener in listeners:
            listener.close()
        publisher.is_closing = True
        await tcp.close()
    await publisher.emptied()


class _Refusal(asyncio.Protocol):
    def __init__(self, reply: bytes) -> None:
        self._reply = reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if self._reply and isinstance(transport, asyncio.Transport):
            transport.write(self._reply)
            asyncio.get_running_loop().call_later(LINGER, transport.abort)
        else:
            transport.close()
