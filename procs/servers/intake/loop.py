"""The intake's loop: its two ports, and its one writer to Redis."""

import asyncio
import contextlib
import logging

from pipeline.common.addresses import host_and_port
from pipeline.errors import LogmqError
from procs.runtime.child import BEAT_INTERVAL, Child
from procs.servers.intake.http import HttpIntake
from procs.servers.intake.publisher import Publisher
from procs.servers.intake.tcp import TcpIntake

_BACKLOG = 2048


def main(child: Child) -> None:
    logging.disable()  # asyncio and aiohttp would print a traceback for each bad client.
    asyncio.run(_serve(child))


async def _serve(child: Child) -> None:
    settings, loop = child.node.settings.intake, asyncio.get_running_loop()
    publisher = Publisher(child)
    tcp, http = TcpIntake(child, publisher), HttpIntake(child, publisher)
    await http.start()

    async def listen(name: str, address: str, server: TcpIntake | HttpIntake) -> asyncio.Server:
        def admit() -> asyncio.BaseProtocol:
            if tcp.connections + http.connections < settings.max_connections:
                return server.protocol()
            child.counts["intake_refused", name, "max_connections"] += 1
            child.repeats.warning("connection_refused", setting="intake.max_connections")
            return _Refusal(server.REFUSAL)

        host, port = host_and_port(address, f"intake.{name}")
        tls = settings.tls_context()
        handshake = settings.stall_timeout if tls else None
        try:
            return await loop.create_server(
                admit, host, port, backlog=_BACKLOG, ssl=tls, ssl_handshake_timeout=handshake
            )
        except OSError as error:
            raise LogmqError(f"intake.{name}: cannot listen on {address}: {error}") from None

    ports = (("tcp", settings.tcp, tcp), ("http", settings.http, http))
    servers = [await listen(*port) for port in ports if port[1]]
    child.announce(tcp=settings.tcp, http=settings.http)

    async def close_when_told() -> None:
        while not child.stopping:
            await asyncio.sleep(0.1)
        for server in servers:
            server.close()
        publisher.is_closing = True
        await asyncio.gather(tcp.close(), http.close())
        await publisher.emptied()

    writer, closer = asyncio.create_task(publisher.run()), asyncio.create_task(close_when_told())
    while not (closer.done() or writer.done()):
        await asyncio.wait([writer, closer], timeout=BEAT_INTERVAL, return_when="FIRST_COMPLETED")
        child.take_orders()
        child.beat_if_due()
        if not child.stopping:
            http.close_stalled()
    (closer if closer.done() else writer).result()


class _Refusal(asyncio.Protocol):
    def __init__(self, reply: bytes) -> None:
        self._reply = reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        with contextlib.closing(transport):
            if isinstance(transport, asyncio.WriteTransport):
                transport.write(self._reply)
