"""What happened to this order?"""

import asyncio
import io
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from aiohttp import web

from pipeline.broker.connection import Broker
from pipeline.broker.health import history
from pipeline.broker.stream import dead_letters
from pipeline.common.text import clipped
from pipeline.entry.fields import code_of, status_of, topic_of
from pipeline.questions import spreadsheet
from pipeline.questions.answers import attempt_json, open_store
from pipeline.questions.paging import BAD_CURSOR, cursor_at, page_parameters
from pipeline.questions.parameters import ATTEMPT_FILTERS, TENANT, Parameter, as_query, choice, text
from pipeline.questions.trace import STATES, Trace, add_broker, trace_of_row
from pipeline.store.interface import ForeignPositionError, Query, Reader, Row, Store, TooSlowError
from procs.runtime.node import Node
from procs.servers.api.console.loading import LONG_SECONDS
from procs.servers.api.console.pages.alerts import Line, read_alerts
from procs.servers.api.console.rendering import MAX_PAYLOAD_BYTES, indented, url
from procs.servers.api.console.visit import PAGE_ROWS, Visit, redirect
from procs.servers.api.forms import Form
from procs.servers.api.routes import QUERY_SECONDS

_CURSOR = page_parameters("attempts")[1]
_ID = Parameter("id", text, "an attempt's id", "")
_NO_TENANT = choice("no_tenant", ("yes",), "")
_MAX_CSV_ROWS = 50_000
# Dead letters have no index, so only this many of the newest are searched for the attempt's.
_MAX_DEAD_LETTERS = 2000
_MAX_HISTORY_ROWS = 2000
_MAX_CELL_BYTES = 80


class Attempt(NamedTuple):
    """What a list shows of a row, which may itself be megabytes."""

    time_us: int
    # This is "success", "failed" or "uncertain".
    status: str
    code: str
    topic: str
    tenant_id: str
    destination_id: str
    event_id: str
    attempt_id: str

    @classmethod
    def of(cls, row: Row) -> "Attempt":
        texts = (code_of(row.attempt), topic_of(row.event))
        code, topic = (clipped(each, _MAX_CELL_BYTES) for each in texts)
        ids = row.tenant_id, row.destination_id, row.event_id, row.attempt_id
        status = "failed" if row.failed else "success"
        if status_of(row.attempt).lower() == "uncertain":
            status = "uncertain"
        return cls(row.time_us, status, code, topic, *ids)


class Attempts(NamedTuple):
    rows: list[Attempt]
    next_cursor: str | None = None
    is_cut_short: bool = False


class _Found(NamedTuple):
    attempt: Attempt
    traces: dict[str, Trace]
    event: str
    attempt_json: str
    is_clipped: bool
    others: list[Attempt]


async def show_all(visit: Visit) -> web.Response:
    form = _read_filters(visit, _CURSOR)
    attempts = None
    if not form.errors:
        attempts = await visit.load.with_store(partial(_read_page, visit.load.store, form.given))
        if attempts.is_empty:
            form.errors["cursor"] = BAD_CURSOR
            attempts = None
    return visit.page("attempts", form, attempts=attempts)


async def export(visit: Visit) -> web.Response:
    form = _read_filters(visit)
    if form.errors:
        return visit.page("attempts", form, attempts=None)
    write = partial(_write_csv, visit.load.store, form.given)
    written = await visit.load.with_store(write, is_export=True)
    if written.problem:
        return visit.message(form, 503, "There is no CSV", written.problem)
    if written.value is None:
        advice = "Narrow the filters, or use `logmq logs --csv`, which has no limit."
        return visit.message(form, 400, f"More than {_MAX_CSV_ROWS:,} attempts match", advice)
    return _file("attempts.csv", "text/csv", written.value)


async def show_one(visit: Visit) -> web.Response:
    load = visit.load
    form = visit.form(required=(_ID,), blank=(TENANT,))
    if form.errors:
        return visit.message(form, 400, "That names no attempt")
    attempt_id = form.given["id"]
    if (tenant := form.given.get("tenant")) is None:
        return redirect(url("/search", q=attempt_id))
    saved = await load.from_store(partial(_read_one, load.node, tenant, attempt_id))
    traces = saved.value.traces if saved.value else {}
    wanted = history.Filter(tenant, saved.value.attempt.destination_id if saved.value else None)
    traced, alerts = await asyncio.gather(
        load.from_redis(partial(_trace, traces, tenant, attempt_id)),
        load.from_redis(partial(_alerts_of, wanted, attempt_id)),
    )
    is_unknown = saved.is_empty and traced.is_empty
    return visit.page(
        "attempt",
        form,
        404 if is_unknown else 200,
        saved=saved,
        traced=traced,
        trace=traces.get(tenant),
        alerts=alerts,
        states=STATES,
        rows=PAGE_ROWS,
    )


async def download(visit: Visit) -> web.Response:
    form = visit.form(required=(TENANT, _ID))
    query = Query(tenant_id=form.given.get("tenant"), attempt_id=form.given.get("id"))
    if form.errors:
        return visit.message(form, 400, "That names no attempt")
    row = await visit.load.from_store(lambda store: next(store.search(query, 1), None))
    if row.problem:
        return visit.message(form, 503, "There is no download", row.problem)
    if row.value is None:
        return visit.message(form, 404, "No such attempt")
    return _file("attempt.json", "application/json", attempt_json(row.value))


def latest(query: Query, limit: int, store: Reader) -> list[Attempt]:
    return list(map(Attempt.of, store.search(query, limit)))


def _read_filters(visit: Visit, *others: Parameter) -> Form:
    form = visit.form(*ATTEMPT_FILTERS, _NO_TENANT, *others)
    if "no_tenant" in form.given and form.given.setdefault("tenant", ""):
        form.errors["tenant"] = 'does not go with "Only those without a tenant"'
    return form


def _read_page(store: Store, given: Mapping[str, Any]) -> Attempts | None:
    """Returns None if the cursor is from another type of store."""
    rows: list[Attempt] = []
    cursor = None
    try:
        with open_store(store, given, QUERY_SECONDS) as searcher:
            for row in searcher.search(as_query(given), PAGE_ROWS + 1, given.get("cursor")):
                if len(rows) == PAGE_ROWS:
                    return Attempts(rows, cursor)
                rows.append(Attempt.of(row))
                cursor = cursor_at("attempts", row.position)
    except ForeignPositionError:
        return None
    except TooSlowError:
        return Attempts(rows, cursor, is_cut_short=True)
    return Attempts(rows)


def _write_csv(store: Store, given: Mapping[str, Any]) -> bytes | None:
    """Returns None if too many rows match."""
    with open_store(store, given, LONG_SECONDS) as searcher:
        rows = searcher.search(as_query(given), _MAX_CSV_ROWS + 1)
        out = io.StringIO()
        cells = map(spreadsheet.attempt_cells, islice(rows, _MAX_CSV_ROWS))
        spreadsheet.write(out, spreadsheet.ATTEMPT_HEADER, cells)
        return None if next(rows, None) else out.getvalue().encode(errors="backslashreplace")


def _read_one(node: Node, tenant: str, attempt_id: str, store: Reader) -> _Found | None:
    row = next(store.search(Query(tenant_id=tenant, attempt_id=attempt_id), 1), None)
    if row is None:
        return None
    return _Found(
        attempt=Attempt.of(row),
        traces={tenant: trace_of_row(row, node.settings, node.state.buffers)},
        event=indented(row.event),
        attempt_json=indented(row.attempt),
        is_clipped=max(len(row.event), len(row.attempt)) > MAX_PAYLOAD_BYTES,
        others=latest(Query(tenant_id=tenant, event_id=row.event_id), PAGE_ROWS, store),
    )


def _trace(traces: dict[str, Trace], tenant: str, attempt_id: str, broker: Broker) -> Trace | None:
    recent = islice(dead_letters.newest_first(broker), _MAX_DEAD_LETTERS)
    add_broker(broker, traces, attempt_id, tenant, recent)
    return traces.get(tenant)


def _alerts_of(wanted: history.Filter, attempt_id: str, broker: Broker) -> list[Line]:
    lines = read_alerts(broker, wanted, _MAX_HISTORY_ROWS).rows
    return [line for line in lines if line.attempt_id == attempt_id]


def _file(name: str, content_type: str, body: bytes) -> web.Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)
