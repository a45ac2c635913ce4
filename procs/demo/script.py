"""Runs the demo: a burst of healthy traffic, and then a destination that fails and recovers."""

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
from typing import Any

import click
import tomli_w

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.connection import Broker
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.overview import get_overview
from pipeline.broker.stream.publish import in_chunks, publish
from pipeline.errors import LogmqError, OutageError
from pipeline.settings.load import load
from pipeline.sinks.http.settings import HttpSettings
from pipeline.store.interface import Query
from procs.demo import traffic
from procs.runtime.child import die_with
from procs.runtime.host import raise_file_limit
from procs.runtime.node import connect
from procs.supervisor.private_redis import find_server

_STREAK = 10
_LENGTH = re.compile(rb"Content-Length: (\d+)")
_SINK_IDLE_TIMEOUT = 60.0  # The demo fails if nothing arrives at its sink for this long.


class _Sink:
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

    def __init__(self, sink: _Sink) -> None:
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


async def play(entries: int) -> None:
    if find_server() is None:
        raise OutageError("redis-server is not on PATH; install it, as `make demo` does")
    raise_file_limit()
    sink = _Sink()
    with tempfile.TemporaryDirectory(prefix="logmq-demo-") as folder:
        listener = socket.create_server(("127.0.0.1", 0))
        server = await asyncio.get_running_loop().create_server(
            partial(_Connection, sink), sock=listener, backlog=2048
        )
        config = Path(folder, "logmq.toml")
        config.write_text(_settings(listener.getsockname()[1]))
        settings = load(config, {})
        async with _service(config):
            broker = connect(settings)
            await _burst(broker, sink, entries)
            await _outage(broker, sink)
            await sink.until(lambda: not get_overview(broker).pending)
            with contextlib.closing(settings.mode.store.open_reader()) as store:
                saved = store.count(Query())
                left = get_overview(broker)
        server.close()
    _heading("In all")
    click.echo(
        f"  {saved:,} attempts saved, {sink.events:,} events delivered, "
        f"{left.pending} pending, {left.dead} dead letters"
    )


def _settings(port: int) -> str:
    alerts = {"consecutive_failures": _STREAK, "auto_disable": True}
    sinks = [{"name": "demo", "url": f"http://127.0.0.1:{port}/events"}]
    return tomli_w.dumps({"state_dir": "state", "alerts": alerts, "sinks": sinks})


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


@contextlib.asynccontextmanager
async def _service(config: Path) -> AsyncIterator[None]:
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
        click.secho("Started a supervisor, its private Redis and the stages", bold=True)
        click.echo(f"  {', '.join(sorted(started))}")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def _burst(broker: Broker, sink: _Sink, entries: int) -> None:
    _heading(f"{entries:,} attempts arrive; each is saved, judged, POSTed and acked")
    if HttpSettings("demo").sizing().client == "requests":
        click.echo("  with the extra `fast`, this is much faster")
    began = time.monotonic()
    for chunk in in_chunks(traffic.healthy(entries)):
        await asyncio.to_thread(publish, broker, chunk)
    await sink.until(lambda: sink.events >= entries)
    seconds = sink.last_at - began
    click.echo(f"  done in {seconds:.1f} s: {entries / seconds:,.0f} entries a second")


async def _outage(broker: Broker, sink: _Sink) -> None:
    _heading(f"The destination des_shop of tenant acme starts to fail (the limit is {_STREAK})")
    for number in range(1, _STREAK + 1):
        await _narrate(broker, sink, f"failure {number}", failed=True)
    _heading("It is fixed, and an operator runs: logmq destinations enable acme des_shop")
    Destinations(broker, AlertSettings()).set_enabled("acme", "des_shop", enable=True)
    await _narrate(broker, sink, "success", failed=False)


async def _narrate(broker: Broker, sink: _Sink, label: str, *, failed: bool) -> None:
    publish(broker, [traffic.attempt("acme", "des_shop", failed=failed)])
    await sink.until(lambda: get_overview(broker).oldest_id is None)
    for alert in sorted(sink.alerts, key=lambda alert: alert["topic"]):
        streak = alert["data"].get("consecutive_failures")
        share = f" at {streak['threshold']} %" if streak else ""
        click.echo(f"  {label:<11}{click.style(alert['topic'], fg='yellow')}{share}")
    sink.alerts.clear()
