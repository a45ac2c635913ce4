"""The API's process, which also serves the console."""

import asyncio
import os
import sys
from functools import partial

from procs.runtime.child import Child
from procs.servers import serving
from procs.servers.api.console.app import Console
from procs.servers.api.console.rendering import compile_templates
from procs.servers.api.handlers import Api
from procs.servers.api.routes import STALL_TIMEOUT, Backend
from procs.servers.api.tokens import Tokens
from procs.servers.http import HttpServer

_NICENESS = 10
# While one thread ranks many rows, each read or write of another waits this long for the GIL.
_SWITCH_INTERVAL = 0.001
_SWEEP_INTERVAL = 10.0


def main(child: Child) -> None:
    os.nice(_NICENESS)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    serving.run(child, partial(_serve, child))


async def _serve(child: Child, stop: asyncio.Event) -> None:
    settings = child.node.settings.api
    backend = Backend(child.node)
    tokens = Tokens(settings)
    console = Console(child, backend, tokens)
    routes = [*Api(child, backend, tokens).routes(), *console.routes()]
    async with HttpServer(routes, STALL_TIMEOUT) as http:
        tls = serving.reloadable_tls(child, settings.tls_context)
        listener = await serving.listen(
            "api.listen", settings.listen, http.protocol, tls=tls, handshake_timeout=STALL_TIMEOUT
        )
        child.announce(address=settings.listen)
        # The first page would otherwise wait for this.
        await asyncio.to_thread(compile_templates)
        sweeper = asyncio.create_task(_drop_old_answers(backend, console))
        await stop.wait()
        sweeper.cancel()
        listener.close()


async def _drop_old_answers(backend: Backend, console: Console) -> None:
    while True:
        await asyncio.sleep(_SWEEP_INTERVAL)
        backend.snapshots.drop_old()
        console.loader.shared.drop_old()
