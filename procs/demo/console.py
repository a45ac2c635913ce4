"""Serves the console over a made-up day, until it is stopped."""

import asyncio
import contextlib
import secrets
import signal
import socket
from functools import partial
from typing import Any

import click

from pipeline.broker.overview import get_overview
from pipeline.broker.stream.publish import in_chunks, publish
from procs.demo.day import Day
from procs.demo.node import running
from procs.runtime.node import connect

_INTERVAL = 4.0
_BAD_ENTRY = b"""{"event": {"id": "evt_1"}, "attempt": {"id": "att_1", "tenant_id": "acme",
    "destination_id": "des_acme_orders", "status": "bounced"}}"""


async def serve() -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    token = secrets.token_urlsafe(18)
    click.echo("Making up a day of webhooks, with an outage in it...")
    day = Day()
    async with running(partial(_settings, address, token)) as (settings, sink, _):
        broker = connect(settings)
        for chunk in in_chunks([*day.past(), _BAD_ENTRY]):
            await asyncio.to_thread(publish, broker, chunk)
        await sink.until(lambda: stopped.is_set() or get_overview(broker).oldest_id is None)
        click.echo(f"\n  Open    http://{address}/\n  Token   {token}\n\nPress Ctrl-C to stop.")
        while not stopped.is_set():
            if bodies := day.present():
                await asyncio.to_thread(publish, broker, bodies)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stopped.wait(), _INTERVAL)


def _settings(address: str, token: str, sink_url: str) -> dict[str, Any]:
    rules = {"consecutive_failures": 20, "thresholds": [25], "auto_disable": True}
    return {
        "api": {"listen": address, "token": token},
        "alerts": rules | {"retry_limit": 0},
        "sinks": [
            {"name": "on-call", "url": sink_url, "topics": ["alert.*"]},
            {"name": "warehouse", "url": sink_url, "topics": ["attempt.*"]},
        ],
    }
