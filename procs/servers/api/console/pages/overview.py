"""The first page: is all well?"""

import asyncio
import time
from functools import partial
from typing import NamedTuple

from aiohttp import web

from pipeline.broker.health import history
from pipeline.broker.health.destinations import Destinations
from pipeline.entry.parsing import destination_key
from pipeline.questions.charts import Range
from pipeline.store.interface import Query, Reader, Tally
from procs.runtime.node_status import NodeStatus, gather_status
from procs.servers.api.console.loading import MAX_WAIT_FOR_COUNTS, Loader
from procs.servers.api.console.pages.alerts import read_alerts
from procs.servers.api.console.pages.concerns import concerns
from procs.servers.api.console.shared import Part
from procs.servers.api.console.visit import RANGE, Visit, range_of

_ROWS = 6
# Ranking reads each failure's row, so a busy range is ranked by about this many of its newest.
_MAX_RANKED = 20_000


class Ranking(NamedTuple):
    worst: list[Tally]
    failures: int
    since_us: int
    is_whole_range: bool


async def show(visit: Visit) -> web.Response:
    load = visit.load
    form = visit.form(RANGE)
    range_ = range_of(form)
    state = asyncio.gather(
        load.shared.get("status", partial(_read_status, load), reuse=5),
        load.from_destinations(Destinations.count_open_alerts),
        load.silences(),
        load.shared.get(
            "disabled",
            partial(load.from_destinations, _count_disabled_by_logmq),
            reuse=100,
            max_wait=MAX_WAIT_FOR_COUNTS,
        ),
    )
    past = asyncio.gather(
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
    (status, open_alerts, silences, by_logmq), (alerts, chart, ranking) = await asyncio.gather(
        state, past
    )
    states = {}
    if ranking.value and not open_alerts.problem:
        names = [destination_key(*map(str, tally.key)) for tally in ranking.value.worst]
        described = await load.from_destinations(lambda each: each.describe(names))
        states = {(d.tenant_id, d.destination_id): d for d, _ in (described.value or {}).values()}
    return visit.page(
        "overview",
        form,
        concerns=list(
            concerns(
                status,
                store_problem=chart.problem,
                disabled_by_logmq=by_logmq.value,
                open_alerts=open_alerts.value or 0,
                silences=silences.value or (),
            )
        ),
        silences=silences.value or (),
        service=status,
        alerts=alerts,
        chart=chart,
        range=range_,
        ranking=ranking,
        states=states,
    )


async def _read_status(load: Loader) -> Part[NodeStatus]:
    return await load.from_redis(lambda broker: gather_status(load.node.settings, lambda _: broker))


def _count_disabled_by_logmq(destinations: Destinations) -> int:
    return len(destinations.disabled_by_logmq(None, 0))


def _rank(range_: Range, store: Reader) -> Ranking:
    start_us = range_.starts(time.time_ns() // 1000).start
    oldest_us = store.time_of_failure(_MAX_RANKED)
    since_us = start_us if oldest_us is None else max(start_us, oldest_us)
    tallies = store.tally(Query(failed=True, since_us=since_us), "destination")
    tallies.sort(key=lambda tally: (-tally.failed, tally.key))
    failures = sum(tally.failed for tally in tallies)
    return Ranking(tallies[:_ROWS], failures, since_us, since_us == start_us)
