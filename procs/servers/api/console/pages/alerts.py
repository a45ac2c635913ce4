"""What was raised, and who was told?"""

from itertools import islice
from typing import NamedTuple

from aiohttp import web

from pipeline.broker.connection import Broker
from pipeline.broker.health import history
from pipeline.entry.parsing import split_ids
from pipeline.entry.times import message_time
from pipeline.events.envelope import topic_of_id
from pipeline.questions.answers import history_filter
from pipeline.questions.paging import cursor_at, page_parameters
from pipeline.questions.parameters import ALERT_FILTERS, Parameter, text
from procs.servers.api.console.visit import PAGE_ROWS, Visit

CURSOR = page_parameters("alerts")[1]
_ID = Parameter("id", text, "ID", "")


class Line(NamedTuple):
    """An alert or a change in the history."""

    alert_id: str
    time: str
    what: str
    by: str
    tenant_id: str
    destination_id: str
    attempt_id: str
    # This is None if the release that raised the alert did not record who was told.
    sinks: list[str] | None


class Lines(NamedTuple):
    rows: list[Line]
    next_cursor: str | None


async def show(visit: Visit) -> web.Response:
    form = visit.form(*ALERT_FILTERS, _ID, CURSOR)
    given = form.given
    alerts = None
    if not form.errors:
        wanted = history_filter(given)
        topics = given.get("topic", history.ALL_TOPICS)
        alerts = await visit.load.from_redis(
            lambda broker: read_alerts(broker, wanted, PAGE_ROWS, given.get("cursor", ""), topics)
        )
    return visit.page("alerts", form, alerts=alerts, topics=history.ALL_TOPICS)


def read_alerts(
    broker: Broker,
    wanted: history.Filter,
    limit: int,
    before: str = "",
    topics: tuple[str, ...] | None = history.ALL_TOPICS,
) -> Lines:
    """Returns a page of the history. With None for `topics`, it has the changes too."""
    found = history.search(broker, wanted, before, topics=topics, with_sinks=True)
    rows = list(islice(found, limit + 1))
    cursor = cursor_at("alerts", rows[limit - 1].position) if len(rows) > limit else None
    return Lines([_as_line(row) for row in rows[:limit]], cursor)


def _as_line(row: history.StoredRow) -> Line:
    tenant_id, destination_id, attempt_id = split_ids(row.subject)
    return Line(
        alert_id=row.event,
        time=message_time(row.position),
        what=topic_of_id(row.event) or row.what,
        by=row.by,
        tenant_id=tenant_id,
        destination_id=destination_id,
        attempt_id=attempt_id,
        sinks=sorted(row.sinks) if row.are_sinks_known else None,
    )
