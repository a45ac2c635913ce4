"""The first page: is all well?"""

import asyncio
import time
from functools import partial
from typing import NamedTuple

from aiohttp import web

from pipeline.broker.health import history
from pipeline.broker.health.destinations import Destinations
from pipeline.common.text import plural
from pipeline.entry.parsing import destination_key
from pipeline.questions.charts import Range
from pipeline.store.interface import Query, Reader, Tally
from procs.runtime.node_status import NodeStatus, gather_status
from procs.servers.api.console.loading import MAX_WAIT_FOR_COUNTS, Loader
from procs.servers.api.console.pages.alerts import read_alerts
from procs.servers.api.console.rendering import url
from procs.servers.api.console.shared import Part
from procs.servers.api.console.visit import RANGE, Visit, range_of

_ROWS = 6
# Ranking reads each failure's row, so a busy range is ranked by about this many of its newest.
_MAX_RANKED = 20_000
_DEPENDENCIES = {"redis": "Redis", "store": "The store", "source": "The source's queue"}


class Concern(NamedTuple):
    sentence: str
    link_text: str
    link: str
    is_urgent: bool = False


class Ranking(NamedTuple):
    worst: list[Tally]
    failures: int
    since_us: int
    is_whole_range: bool


async def show(visit: Visit) -> web.Response:
    load = visit.load
    form = visit.form(RANGE)
    range_ = range_of(form)
    status, open_alerts, alerts, chart, ranking = await asyncio.gather(
        load.shared.get("status", partial(_read_status, load), reuse=5),
        load.from_destinations(Destinations.count_open_alerts),
        load.shared.get(
            "alerts",
            lambda: load.from_redis(lambda broker: read_alerts(broker, history.Filter(), _ROWS)),
            reuse=10,
        ),
        load.chart(Query(), range_),
        load.shared.get(
            ("ranking", range_),
            partial(load.counted, partial(_rank, range_)),
            reuse=40,
            max_wait=MAX_WAIT_FOR_COUNTS,
        ),
    )
    states = {}
    if ranking.value and not open_alerts.problem:
        names = [destination_key(*map(str, tally.key)) for tally in ranking.value.worst]
        described = await load.from_destinations(lambda each: each.describe(names))
        states = {(d.tenant_id, d.destination_id): d for d, _ in (described.value or {}).values()}
    return visit.page(
        "overview",
        form,
        concerns=_concerns(status, open_alerts.value or 0, chart.problem),
        service=status,
        alerts=alerts,
        chart=chart,
        range=range_,
        ranking=ranking,
        states=states,
    )


async def _read_status(load: Loader) -> Part[NodeStatus]:
    return await load.from_redis(lambda broker: gather_status(load.node.settings, lambda _: broker))


def _rank(range_: Range, store: Reader) -> Ranking:
    start_us = range_.starts(time.time_ns() // 1000).start
    oldest_us = store.time_of_failure(_MAX_RANKED)
    since_us = start_us if oldest_us is None else max(start_us, oldest_us)
    tallies = store.tally(Query(failed=True, since_us=since_us), "destination")
    tallies.sort(key=lambda tally: (-tally.failed, tally.key))
    failures = sum(tally.failed for tally in tallies)
    return Ranking(tallies[:_ROWS], failures, since_us, since_us == start_us)


def _concerns(part: Part[NodeStatus], open_alerts: int, store_problem: str) -> list[Concern]:
    """Returns what needs doing, the most pressing first."""
    status = part.value
    if status is None:
        return [Concern(f"logmq's state is unknown. {part.problem}", "Try again", "/", True)]
    found = []
    if facts := status.widespread:
        sentence = (
            f"Widespread failure: {facts['failing']} of the last {facts['tenants']} tenants are "
            "failing. Check your own network; meanwhile logmq disables nothing."
        )
        link = url("/attempts", status="failed", since=facts["since"])
        found.append(Concern(sentence, "See the failures", link, True))
    for name in status.outages:
        what = _DEPENDENCIES.get(name)
        sentence = f"{what} is unavailable." if what else f"logmq has an outage of its {name}."
        found.append(Concern(sentence, "See why", "#service", True))
    if store_problem and "store" not in status.outages:
        found.append(Concern("The console cannot read the store.", "See why", "#charts", True))
    if not (status.outages or status.bottleneck.startswith("none")):
        found.append(Concern(f"logmq is held back: {status.bottleneck}.", "See logmq", "#service"))
    if status.disabled:
        sentence = f"{plural(status.disabled, 'destination is', 'destinations are')} disabled."
        found.append(Concern(sentence, "See which", url("/destinations", state="disabled")))
    if open_alerts:
        sentence = f"{plural(open_alerts, 'destination has', 'destinations have')} an open alert."
        found.append(Concern(sentence, "See who is failing", "/destinations"))
    if status.dead:
        sentence = f"{plural(status.dead, 'dead letter waits', 'dead letters wait')} for a person."
        found.append(Concern(sentence, "Replay or purge", "/dead-letters"))
    if status.warnings:
        sentence = f"logmq has {plural(len(status.warnings), 'warning')}."
        found.append(Concern(sentence, "Read", "#service"))
    return found
