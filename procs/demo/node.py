"""Runs the real service for the demo, and takes its events."""

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from pipeline.errors import LogmqError, OutageError
from pipeline.settings.load import load
from pipeline.settings.schema import Settings
from procs.runtime.child import die_with
from procs.runtime.host import raise_file_limit
from procs.supervisor.private_redis import find_server

_LENGTH = re.compile(rb"Content-Length: (\d+)")
_SINK_IDLE_TIMEOUT = 60.0  # The demo fails if nothing arrives at its sink for this long.


class Sink:
    def __init__(self) -> None:
        self.events = 0
        self.last_at = time.monotonic()
        self.alerts: list[dict[str, Any]] = []

    def receive(self, body: bytes) -> None:
        self.events += 1
        self.last_at = time.monotonic()
        if b'"topic":"alert.' in body:
            self.alerts.append(json.loads(body))

    async def until(self, is_done: Callable[[], object]) -> None:
        self.last_at = time.monotonic()
        while not is_done():
            if time.monotonic() - self.last_at > _SINK_IDLE_TIMEOUT:
                raise LogmqError("the demo's sink stopped getting events")
            await asyncio.sleep(0.02)


class _Connection(asyncio.Protocol):
    """Speaks just enough HTTP for logmq. A real server would take a third of the measured CPU."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._request = b""

    def connection_made(self, transport: Any) -> None:
        self._write = transport.write

    def data_received(self, data: bytes) -> None:
        self._request += data
        head, _, body = self._request.partition(b"\r\n\r\n")
        if body and (length := _LENGTH.search(head)) and len(body) >= int(length[1]):
            self._sink.receive(body)
            self._request = b""
            self._write(b"HTTP/1.1 204 No Content\r\n\r\n")


class Demo(NamedTuple):
    settings: Settings
    sink: Sink
    # This has the role and the pid of each of the node's processes.
    processes: list[str]


@contextlib.asynccontextmanager
async def running(settings_for: Callable[[str], dict[str, Any]]) -> AsyncIterator[Demo]:
    """Runs a node in a temporary folder. `settings_for` takes the sink's URL."""
    if find_server() is None:
        raise OutageError("redis-server is not on PATH; install it, as `make demo` does")
    raise_file_limit()
    sink = Sink()
    listener = socket.create_server(("127.0.0.1", 0))
    server = await asyncio.get_running_loop().create_server(
        partial(_Connection, sink), sock=listener, backlog=2048
    )
    with tempfile.TemporaryDirectory(prefix="logmq-demo-") as folder, contextlib.closing(server):
        config = Path(folder, "logmq.toml")
        table = settings_for(f"http://127.0.0.1:{listener.getsockname()[1]}/events")
        config.write_text(tomli_w.dumps({"state_dir": "state"} | table))
        async with _service(config) as processes:
            yield Demo(load(config, {}), sink, processes)


@contextlib.asynccontextmanager
async def _service(config: Path) -> AsyncIterator[list[str]]:
    env = {k: v for k, v in os.environ.items() if not k.startswith(("LOGMQ_", "LOG_BATCH_"))}
    log = config.with_name("log")
    with log.open("wb") as out:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "procs", "run", "--config", config),
            env=env,
            stdout=out,
            preexec_fn=partial(die_with, os.getpid()),
        )
    try:
        while b'"event":"ready"' not in log.read_bytes():
            if process.returncode is not None:
                raise LogmqError("the service did not start")
            await asyncio.sleep(0.02)
        lines = map(json.loads, log.read_bytes().split(b"\n")[:-1])
        started = [f"{line['role']} {line['pid']}" for line in lines if line["event"] == "started"]
        yield sorted(started)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
