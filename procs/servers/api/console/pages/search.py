"""Finds what an id belongs to."""

import asyncio
import re
from collections.abc import Awaitable
from functools import partial
from typing import NamedTuple

from aiohttp import web

from pipeline.broker.connection import Broker
from pipeline.broker.health import history
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.health.silences import Silences
from pipeline.broker.stream import dead_letters
from pipeline.events.envelope import topic_of_id
from pipeline.questions.parameters import Parameter, text
from pipeline.store.interface import Query, Reader
from procs.servers.api.console.loading import Loader
from procs.servers.api.console.rendering import url
from procs.servers.api.console.shared import Part
from procs.servers.api.console.visit import PAGE_ROWS, Visit, redirect

_TEXT = Parameter("q", text, "ID", "")


class Hit(NamedTuple):
    kind: str
    link: str
    tenant_id: str = ""


async def show(visit: Visit) -> web.Response:
    form = visit.form(_TEXT)
    typed = form.given.get("q", "")
    if form.errors or not typed.strip():
        return visit.page("search", form, wanted="", hits=[], problems=[])
    # A space around an id was most likely pasted with it, but may be a part of it.
    ids = dict.fromkeys((typed.strip(), typed))
    parts = await asyncio.gather(*(search for id_ in ids for search in _searches(visit.load, id_)))
    hits = list(dict.fromkeys(hit for part in parts for hit in part.value or ()))
    problems = sorted({part.problem for part in parts} - {""})
    if len(hits) == 1 and not problems:
        return redirect(hits[0].link)
    return visit.page("search", form, wanted=typed.strip(), hits=hits, problems=problems)


def _searches(load: Loader, id_: str) -> list[Awaitable[Part[list[Hit]]]]:
    return [
        load.from_store(partial(_in_store, id_)),
        load.from_destinations(partial(_among_destinations, id_)),
        load.from_redis(partial(_in_redis, id_)),
    ]


def _in_store(id_: str, store: Reader) -> list[Hit]:
    hits = [
        Hit("attempt", url("/attempt", tenant=row.tenant_id, id=id_), row.tenant_id)
        for row in store.search(Query(attempt_id=id_), PAGE_ROWS)
    ]
    if any(store.search(Query(event_id=id_), 1)):
        hits.append(Hit("event", url("/attempts", event=id_)))
    hits += [_destination(row.tenant_id, id_) for row in store.search(Query(destination_id=id_), 1)]
    if any(store.search(Query(tenant_id=id_), 1)):
        hits.append(_tenant(id_))
    return hits


def _among_destinations(id_: str, destinations: Destinations) -> list[Hit]:
    hits = [_destination(tenant, id_) for tenant in destinations.tenants_with(id_)[:PAGE_ROWS]]
    return [*hits, _tenant(id_)] if destinations.knows(id_, None) else hits


def _in_redis(id_: str, broker: Broker) -> list[Hit]:
    hits = [Hit("silence", "/silences") for each in Silences(broker).active() if each.id == id_]
    if dead_letters.find(broker, id_):
        hits.append(Hit("dead letter", url("/dead-letter", id=id_)))
    is_alert_id = re.fullmatch(r"[0-9a-f]+_[0-9]+", id_) and topic_of_id(id_)
    if is_alert_id and any(history.search(broker, history.Filter(alert_id=id_))):
        hits.append(Hit("alert", url("/alerts", id=id_)))
    return hits


def _destination(tenant_id: str, id_: str) -> Hit:
    return Hit("destination", url("/destination", tenant=tenant_id, destination=id_), tenant_id)


def _tenant(id_: str) -> Hit:
    return Hit("tenant", url("/destinations", tenant=id_))
