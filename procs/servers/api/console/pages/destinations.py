"""Who is failing or disabled, since when, by whom, and who was told?"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from aiohttp import web

from pipeline.broker.health import history
from pipeline.broker.health.destinations import (
    Destination,
    Destinations,
    Health,
    NoSuchDestinationError,
)
from pipeline.common.text import plural
from pipeline.entry.parsing import destination_key
from pipeline.entry.times import ceil_ms
from pipeline.errors import EntryError
from pipeline.questions.parameters import DESTINATION, SINCE, TENANT, Parameter, choice
from pipeline.store.interface import Query
from procs.servers.api.console.loading import MAX_WAIT_FOR_COUNTS, Loader
from procs.servers.api.console.pages import attempts
from procs.servers.api.console.pages.alerts import CURSOR, read_alerts
from procs.servers.api.console.rendering import url
from procs.servers.api.console.shared import Part
from procs.servers.api.console.visit import (
    BY,
    PAGE_ROWS,
    RANGE,
    Visit,
    range_of,
    redirect,
    whole_number,
)
from procs.servers.api.forms import Form

_STATE = choice("state", ("disabled", "failing"), "")
_PAGE = Parameter("page", whole_number, "N", "")
# This is the time of the preview. What logmq has disabled since then is left alone.
_AS_OF = Parameter("as_of", whole_number, "a time in ms", "")
# The page does not wait for the ranking of more destinations than this.
_MAX_AWAITED = 10_000
_LATEST_ROWS = 10
_HISTORY_ROWS = 20


class Described(NamedTuple):
    destination: Destination
    health: Health
    # A streak is counted up to this many failures.
    limit: int


class _Ranked(NamedTuple):
    """The disabled come first, then the failing, and then the healthy."""

    names: list[str]
    disabled: int
    failing: int

    def in_state(self, state: str | None) -> list[str]:
        if state == "disabled":
            return self.names[: self.disabled]
        return self.names[self.disabled : self.disabled + self.failing] if state else self.names


async def show_all(visit: Visit) -> web.Response:
    load = visit.load
    form = visit.form(TENANT, _STATE, _PAGE)
    if form.errors:
        return visit.page("destinations", form, ranked=None)
    tenant = form.given.get("tenant")
    ranked, silences = await asyncio.gather(_read_ranking(load, tenant), load.silences())
    names = ranked.value.in_state(form.given.get("state")) if ranked.value else []
    number = max(1, form.given.get("page", 1))
    shown = names[(number - 1) * PAGE_ROWS : number * PAGE_ROWS]
    rows = await load.from_destinations(partial(_describe, shown)) if shown else Part([])
    has_more = len(names) > number * PAGE_ROWS
    return visit.page(
        "destinations",
        form,
        ranked=ranked,
        rows=rows,
        number=number,
        has_more=has_more,
        is_silenced=lambda *ids: any(each.covers(*ids) for each in silences.value or ()),
    )


async def show_one(visit: Visit) -> web.Response:
    load = visit.load
    form = visit.form(RANGE, CURSOR, required=(DESTINATION,), blank=(TENANT,))
    if form.errors:
        return visit.message(form, 400, "That names no destination")
    name = form.given["destination"]
    if (tenant := form.given.get("tenant")) is None:
        return redirect(url("/search", q=name))
    query = Query(tenant_id=tenant, destination_id=name)
    read_history = partial(
        read_alerts,
        wanted=history.Filter(tenant, name),
        limit=_HISTORY_ROWS,
        before=form.given.get("cursor", ""),
        topics=None,
    )
    described, silences, lines, latest, chart = await asyncio.gather(
        load.from_destinations(partial(_describe, [destination_key(tenant, name)])),
        load.silences(),
        load.from_redis(read_history),
        load.from_store(partial(attempts.latest, query, _LATEST_ROWS)),
        load.chart(query, range_of(form)),
    )
    is_unknown = described.value == [] == latest.value and not (lines.value and lines.value.rows)
    return visit.page(
        "destination",
        form,
        404 if is_unknown else 200,
        tenant=tenant,
        name=name,
        described=described,
        silences=[each for each in silences.value or () if each.covers(tenant, name)],
        lines=lines,
        latest=latest,
        chart=chart,
        range=range_of(form),
    )


async def set_enabled(enable: bool, visit: Visit) -> web.Response:
    form = visit.form(required=(TENANT, DESTINATION))
    if form.errors:
        return visit.message(form, 400, "Nothing was changed")
    ids = {"tenant_id": form.given["tenant"], "destination_id": form.given["destination"]}

    def change(destinations: Destinations) -> bool:
        try:
            return destinations.set_enabled(**ids, enable=enable, by=BY) or not enable
        except (NoSuchDestinationError, EntryError):
            return False

    changed = await visit.load.from_destinations(change, changes=True)
    if changed.problem:
        return visit.failed(form, changed.problem)
    if not changed.value:
        return visit.message(form, 404, "Nothing was changed", "There is no such destination.")
    verb = "enable" if enable else "disable"
    return visit.done(form, f"The destination is {verb}d.", verb, **ids)


async def preview_enable_all(visit: Visit) -> web.Response:
    form = visit.form(TENANT, SINCE)
    found = None
    if not form.errors:
        found = await visit.load.from_destinations(partial(_disabled_by_logmq, form))
    return visit.page("enable_all", form, found=found, rows=PAGE_ROWS)


async def enable_all(visit: Visit) -> web.Response:
    form = visit.form(TENANT, SINCE, required=(_AS_OF,))
    if form.errors:
        return visit.message(form, 400, "Nothing was changed")

    def change(destinations: Destinations) -> int:
        found = _disabled_by_logmq(form, destinations)
        previewed = [each for each in found if each.disabled_ms <= form.given["as_of"]]
        return sum(1 for _ in destinations.enable_all(previewed, by=BY))

    changed = await visit.load.from_destinations(change, changes=True)
    if changed.value is None:
        return visit.failed(form, changed.problem)
    notice = f"Enabled {plural(changed.value, 'destination')} that logmq had disabled."
    fields = {"count": changed.value, "tenant_id": form.given.get("tenant")}
    return visit.done(form, notice, "enable_all", **fields)


async def _read_ranking(load: Loader, tenant: str | None) -> Part[_Ranked]:
    read = partial(load.from_destinations, partial(_rank, tenant))
    if tenant:
        return await read()
    count = await load.from_destinations(Destinations.count)
    if count.value is None:
        return Part(problem=count.problem)
    max_wait = MAX_WAIT_FOR_COUNTS if count.value > _MAX_AWAITED else None
    return await load.shared.get("destinations", read, reuse=20, max_wait=max_wait)


def _rank(tenant: str | None, destinations: Destinations) -> _Ranked:
    found = destinations.worst_first(tenant)
    return _Ranked(
        names=[each.key for each in found],
        disabled=sum(1 for each in found if each.disabled_at),
        failing=sum(1 for each in found if each.failures and not each.disabled_at),
    )


def _describe(names: Sequence[str], destinations: Destinations) -> list[Described]:
    found = destinations.describe(names)
    rows = (found[name] for name in names if name in found)
    return [Described(row, health, destinations.limit_of(row)) for row, health in rows]


def _disabled_by_logmq(form: Form, destinations: Destinations) -> list[Destination]:
    since_ms = ceil_ms(form.given.get("since", 0))
    return destinations.disabled_by_logmq(form.given.get("tenant"), since_ms)
