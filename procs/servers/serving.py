"""What every server process does: listen, and send heartbeats until it is told to stop."""

import asyncio
import logging
import os
import ssl
from collections.abc import Callable, Coroutine
from typing import Any

from pipeline.common.addresses import host_and_port
from pipeline.errors import LogmqError, SettingsError
from pipeline.stages.core import Command
from procs.runtime.child import HEARTBEAT_INTERVAL, Child

_BACKLOG = 2048


def run(child: Child, serve: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Runs `serve`, which must return once the event that it is given is set."""
    logging.disable()  # asyncio and aiohttp would print a traceback for each bad client.
    asyncio.run(_run(child, serve))


async def _run(child: Child, serve: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()

    def take_command() -> None:
        command = child.take_command()
        if command is Command.RELOAD:
            child.on_reload()
        elif command is Command.STOP:
            loop.remove_reader(child.fileno())
            stop.set()

    loop.add_reader(child.fileno(), take_command)
    serving = asyncio.create_task(serve(stop))
    while not serving.done():
        await asyncio.wait([serving], timeout=HEARTBEAT_INTERVAL)
        if child.has_started:
            child.send_heartbeat_if_due()
    serving.result()


def reloadable_tls(
    child: Child, load: Callable[[], ssl.SSLContext | None]
) -> ssl.SSLContext | None:
    """Returns a TLS context whose handshakes use the certificates as of the latest reload."""
    first = load()
    latest = first

    def reload() -> None:
        nonlocal latest
        try:
            latest = load()
        except SettingsError as error:
            child.log.error("reload_refused", error=str(error))

    if first:
        first.sni_callback = lambda connection, _name, _: setattr(connection, "context", latest)
        child.on_reload = reload
    return first


async def listen(
    setting: str,
    address: str,
    protocol: Callable[[], asyncio.BaseProtocol],
    tls: ssl.SSLContext | None = None,
    handshake_timeout: float | None = None,
) -> asyncio.Server:
    host, port = host_and_port(address, setting)
    try:
        return await asyncio.get_running_loop().create_server(
            protocol,
            host,
            port,
            backlog=_BACKLOG,
            ssl=tls,
            ssl_handshake_timeout=handshake_timeout if tls else None,
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise LogmqError(f"{setting}: cannot listen on {address}: {cause}") from None
