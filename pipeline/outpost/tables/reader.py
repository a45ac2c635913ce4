"""Searches Outpost's attempts, and makes an entry's JSON of each row."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Raw

from pipeline.entry.times import EPOCH, format_us
from pipeline.outpost.tables.schema import open_tables
from pipeline.store.interface import Query, Reader, Row
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.reader import SCAN_SECONDS

_ROWS_AT_ONCE = 100  # A row may be megabytes.
_SELECT = """
    SELECT time, id, tenant_id, destination_id, event_id, status, destination_type, attempt_number,
        manual, code, response_data, topic, eligible_for_retry, event_time, event_metadata::text,
        event_data
    FROM attempts
"""


def connect(url: str) -> Reader:
    return OutpostReader(open_tables(url, any_host=True))


class OutpostReader:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def search(self, query: Query, limit: int | None = None) -> Iterator[Row]:
        where, values = _conditions(query)
        left, after, place = limit or None, "", ()
        while count := min(_ROWS_AT_ONCE, _ROWS_AT_ONCE if left is None else left):
            select = f"{_SELECT} WHERE {where} {after} ORDER BY time DESC, id DESC LIMIT {count}"
            with self._db.deadline(SCAN_SECONDS):
                page = self._db.rows(select, [*values, *place])
            yield from map(_row, page)
            if len(page) < count:
                return
            left, after, place = left and left - count, "AND (time, id) < (%s, %s)", page[-1][:2]

    def count(self, query: Query) -> int:
        where, values = _conditions(query)
        with self._db.deadline(SCAN_SECONDS):
            return int(self._db.value(f"SELECT count(*) FROM attempts WHERE {where}", values))

    def close(self) -> None:
        self._db.close()


def _conditions(query: Query) -> tuple[str, list[object]]:
    tests = {
        "tenant_id = %s": query.tenant_id,
        "destination_id = %s": query.destination_id,
        "event_id = %s": query.event_id,
        "id = %s": query.attempt_id,
        "(lower(status) <> 'success') = %s": query.failed,
        "time >= %s": _moment(query.since_us),
        "time < %s": _moment(query.until_us),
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
    return Row(time_us, *ids, failed, msgspec.json.encode(event), msgspec.json.encode(attempt))
