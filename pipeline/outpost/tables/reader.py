"""Searches Outpost's attempts, and makes an entry's JSON of each row."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from pipeline.entry.times import EPOCH, format_us
from pipeline.outpost.tables.schema import open_tables
from pipeline.store.interface import (
    ForeignPlaceError,
    Grouping,
    Identity,
    Place,
    Query,
    Reader,
    Row,
    Tally,
)
from pipeline.store.postgres.selects import Selects
from pipeline.store.search import CONTENTS_PAGE, ROWS_AT_ONCE

_SELECT = """
    SELECT time, id, tenant_id, destination_id, event_id, status, destination_type, attempt_number,
        manual, code, response_data, topic, eligible_for_retry, event_time, event_metadata::text,
        event_data
    FROM attempts
"""
_NEWEST_FIRST = "ORDER BY time DESC, id DESC"
_FAILED = "(lower(status) <> 'success')"
_CODE = "coalesce(code, '')"
_KEYS: dict[Grouping, str] = {
    "tenant": "tenant_id",
    "destination": "tenant_id, destination_id",
    "code": _CODE,
    "topic": "topic",
    "hour": "extract(epoch FROM date_trunc('hour', time, 'UTC'))::int8 * 1000000",
    "day": "extract(epoch FROM date_trunc('day', time, 'UTC'))::int8 * 1000000",
}


def connect(url: str, seconds: float | None) -> Reader:
    return OutpostReader(Selects(open_tables(url, any_host=True), seconds))


class OutpostReader:
    def __init__(self, selects: Selects) -> None:
        self._fetch, self._selects = selects.fetch, selects

    def search(
        self, query: Query, limit: int | None = None, before: Place | None = None
    ) -> Iterator[Row]:
        if before and not (isinstance(before[1], str) and "\0" not in before[1]):
            raise ForeignPlaceError
        size = min(ROWS_AT_ONCE, limit or ROWS_AT_ONCE)
        return islice(self._newest_first(query, size, before), limit or None)

    def count(self, query: Query) -> int:
        where, values = _conditions(query)
        return int(self._fetch(f"SELECT count(*) FROM attempts WHERE {where}", values)[0][0])

    def tally(self, query: Query, by: Grouping) -> list[Tally]:
        (where, values), key = _conditions(query), _KEYS[by]
        select = f"SELECT count(*), count(*) FILTER (WHERE {_FAILED}), {key} FROM attempts"
        rows = self._fetch(f"{select} WHERE {where} GROUP BY {key}", values)
        return [Tally(row[2:], *row[:2]) for row in rows]

    def contents(self) -> Iterator[dict[Place, Identity]]:
        select = "SELECT time, id, tenant_id FROM attempts WHERE time <= %s"
        after, values = "", self._fetch("SELECT max(time) FROM attempts", ())[0]
        while page := self._fetch(f"{select} {after} ORDER BY 1, 2 LIMIT {CONTENTS_PAGE}", values):
            yield {(_microseconds(time), id_): (id_, tenant_id) for time, id_, tenant_id in page}
            after, values = "AND (time, id) > (%s, %s)", (values[0], *page[-1][:2])

    def rows_at(self, places: Sequence[Place]) -> list[Row]:
        keys = [[_moment(time_us) for time_us, _ in places], [id_ for _, id_ in places]]
        among = "(time, id) IN (SELECT * FROM unnest(%s::timestamptz[], %s::text[]))"
        return list(map(_row, self._fetch(f"{_SELECT} WHERE {among} {_NEWEST_FIRST}", keys)))

    def close(self) -> None:
        self._selects.close()

    def _newest_first(self, query: Query, size: int, before: Place | None) -> Iterator[Row]:
        where, values = _conditions(query)
        while True:
            below = "AND (time, id) < (%s, %s)" if before else ""
            place = [_moment(before[0]), before[1]] if before else []
            select = f"{_SELECT} WHERE {where} {below} {_NEWEST_FIRST} LIMIT {size}"
            page = list(map(_row, self._fetch(select, [*values, *place])))
            yield from page
            if len(page) < size:
                return
            before = page[-1].place


def _conditions(query: Query) -> tuple[str, list[object]]:
    tests = {
        "tenant_id = %s": query.tenant_id,
        "destination_id = %s": query.destination_id,
        "event_id = %s": query.event_id,
        "id = %s": query.attempt_id,
        f"{_FAILED} = %s": query.failed,
        "time >= %s": _moment(query.since_us),
        "time < %s": _moment(query.until_us),
        f"{_CODE} = ANY (%s)": query.codes and list(query.codes),
        "topic = %s": query.topic,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given) or "true", list(given.values())


def _moment(time_us: int | None) -> datetime | None:
    return None if time_us is None else datetime.fromisoformat(format_us(time_us))


def _microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def _json(text: str | None) -> Raw:
    """In valid JSON, line breaks stand only between tokens."""
    return Raw((text or "null").encode().translate(None, b"\r\n"))


def _row(found: tuple[Any, ...]) -> Row:
    time, id_, tenant_id, destination_id, event_id, status, kind, number, manual, *rest = found
    code, response, topic, eligible, event_time, metadata, data = rest
    time_us = _microseconds(time)
    event = {
        "id": event_id,
        "tenant_id": tenant_id,
        "topic": topic,
        "eligible_for_retry": eligible,
        "time": format_us(_microseconds(event_time)),
        "metadata": _json(metadata),
        "data": _json(data),
    }
    attempt = {
        "id": id_,
        "tenant_id": tenant_id,
        "event_id": event_id,
        "destination_id": destination_id,
        "destination_type": kind,
        "attempt_number": number,
        "manual": manual,
        "status": status,
        "time": format_us(time_us),
        "code": code,
        "response_data": _json(response),
    }
    ids = tenant_id, destination_id, event_id, id_
    failed = status.lower() != "success"
    return Row(id_, time_us, *ids, failed, msgspec.json.encode(event), msgspec.json.encode(attempt))
