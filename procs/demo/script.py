"""Runs the demo: a burst of healthy traffic, and then a destination that fails and recovers."""

import asyncio
import contextlib
import time
from typing import Any

import click

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.connection import Broker
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.overview import get_overview
from pipeline.broker.stream.publish import in_chunks, publish
from pipeline.sinks.http.settings import HttpSettings
from pipeline.store.interface import Query
from procs.demo import traffic
from procs.demo.node import Sink, running
from procs.runtime.node import connect

_STREAK = 10


async def play(entries: int) -> None:
    async with running(_settings) as (settings, sink, processes):
        click.secho("Started a supervisor, its private Redis and the stages", bold=True)
        click.echo(f"  {', '.join(processes)}")
        broker = connect(settings)
        await _burst(broker, sink, entries)
        await _outage(broker, sink)
        await sink.until(lambda: not get_overview(broker).pending)
        with contextlib.closing(settings.mode.store.open_reader()) as store:
            saved = store.count(Query())
            left = get_overview(broker)
    _heading("In all")
    click.echo(
        f"  {saved:,} attempts saved, {sink.events:,} events delivered, "
        f"{left.pending} pending, {left.dead} dead letters"
    )


def _settings(sink_url: str) -> dict[str, Any]:
    alerts = {"consecutive_failures": _STREAK, "auto_disable": True}
    return {"alerts": alerts, "sinks": [{"name": "demo", "url": sink_url}]}


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


async def _burst(broker: Broker, sink: Sink, entries: int) -> None:
    _heading(f"{entries:,} attempts arrive; each is saved, judged, POSTed and acked")
    if HttpSettings("demo").sizing().client == "requests":
        click.echo("  with the extra `fast`, this is much faster")
    began = time.monotonic()
    for chunk in in_chunks(traffic.healthy(entries)):
        await asyncio.to_thread(publish, broker, chunk)
    await sink.until(lambda: sink.events >= entries)
    seconds = sink.last_at - began
    click.echo(f"  done in {seconds:.1f} s: {entries / seconds:,.0f} entries a second")


async def _outage(broker: Broker, sink: Sink) -> None:
    _heading(f"The destination des_shop of tenant acme starts to fail (the limit is {_STREAK})")
    for number in range(1, _STREAK + 1):
        await _narrate(broker, sink, f"failure {number}", failed=True)
    _heading("It is fixed, and an operator runs: logmq destinations enable acme des_shop")
    Destinations(broker, AlertSettings()).set_enabled("acme", "des_shop", enable=True)
    await _narrate(broker, sink, "success", failed=False)


async def _narrate(broker: Broker, sink: Sink, label: str, *, failed: bool) -> None:
    publish(broker, [traffic.attempt("acme", "des_shop", failed=failed)])
    await sink.until(lambda: get_overview(broker).oldest_id is None)
    for alert in sorted(sink.alerts, key=lambda alert: alert["topic"]):
        streak = alert["data"].get("consecutive_failures")
        share = f" at {streak['threshold']} %" if streak else ""
        click.echo(f"  {label:<11}{click.style(alert['topic'], fg='yellow')}{share}")
    sink.alerts.clear()
