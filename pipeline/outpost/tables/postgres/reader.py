"""Searches Outpost's attempts, and rebuilds an entry's JSON from each row."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from pipeline.entry.parsing import Entry
from pipeline.entry.times import as_datetime
from pipeline.outpost.tables.postgres.schema import open_tables
from pipeline.outpost.tables.rows import (
    AttemptRow,
    EventRow,
    Rows,
    as_exact_row,
    as_row,
    microseconds,
)
from pipeline.store.interface import (
    ForeignPositionError,
    GroupBy,
    Identity,
    Position,
    Query,
    Reader,
    Row,
    Tally,
    outline,
)
from pipeline.store.postgres.selects import Selects
from pipeline.store.search import CONTENTS_PAGE, ROWS_AT_ONCE, period_us

# An attempt is joined to the event with its event id and event time, or else to the earliest event
# with that id. Publishers choose the ids, so two tenants may share an id, and the tenant must match
# too.
_WITH_EVENTS = """
    SELECT a.time, a.id, event_id, a.tenant_id, destination_id, destination_type, a.topic, status,
        attempt_number, manual, code, response_data, event_time, a.eligible_for_retry, event_data,
        event_metadata::text, e.time, e.id, e.tenant_id, e.topic, e.eligible_for_retry, data,
        metadata::text, to_json(matched_destination_ids)::text
    FROM (SELECT * FROM attempts WHERE {}) AS a LEFT JOIN LATERAL (
        SELECT * FROM (
            SELECT * FROM events WHERE time = a.event_time AND id = a.event_id
            UNION ALL (SELECT * FROM events WHERE id = a.event_id ORDER BY time) OFFSET 0
        ) AS found WHERE tenant_id = a.tenant_id LIMIT 1
    ) AS e ON true
    ORDER BY a.time DESC, a.id DESC
"""
_NEWEST_FIRST = "ORDER BY time DESC, id DESC"
_FAILED = "(lower(status) <> 'success')"
_CODE = "coalesce(code, '')"
_KEYS: dict[GroupBy, str] = {
    "tenant": "tenant_id",
    "destination": "tenant_id, destination_id",
    "code": _CODE,
    "topic": "topic",
}


def connect(url: str, seconds: float | None) -> Reader:
    return OutpostReader(Selects(open_tables(url, any_host=True), seconds))


class OutpostReader:
    def __init__(self, selects: Selects) -> None:
        self._fetch = selects.fetch
        self._selects = selects

    def search(
        self, query: Query, limit: int | None = None, before: Position | None = None
    ) -> Iterator[Row]:
        if before and not (isinstance(before[1], str) and "\0" not in before[1]):
            raise ForeignPositionError
        size = min(ROWS_AT_ONCE, limit or ROWS_AT_ONCE)
        return islice(self._newest_first(query, size, before), limit or None)

    def count(self, query: Query) -> int:
        where, values = _conditions(query)
        return int(self._fetch(f"SELECT count(*) FROM attempts WHERE {where}", values)[0][0])

    def tally(self, query: Query, by: GroupBy) -> list[Tally]:
        where, values = _conditions(query)
        us = period_us(by)
        key = f"floor(extract(epoch FROM time) * 1000000 / {us})::int8 * {us}" if us else _KEYS[by]
        select = f"SELECT count(*), count(*) FILTER (WHERE {_FAILED}), {key} FROM attempts"
        rows = self._fetch(f"{select} WHERE {where} GROUP BY {key}", values)
        return [Tally(row[2:], *row[:2]) for row in rows]

    def time_of_failure(self, rank: int) -> int | None:
        select = f"SELECT time FROM attempts WHERE {_FAILED} ORDER BY time DESC"
        found = self._fetch(f"{select} LIMIT 1 OFFSET {rank}", ())
        return microseconds(found[0][0]) if found else None

    def outlines(self, since_us: int, until_us: int) -> Iterator[Entry]:
        select = f"""
            SELECT time, (extract(epoch FROM time) * 1000000)::int8, tenant_id, destination_id,
                event_id, id, {_FAILED}, attempt_number, eligible_for_retry
            FROM attempts WHERE time >= %s AND (time, id) > (%s, %s)
            ORDER BY time, id LIMIT {CONTENTS_PAGE}
        """
        time = as_datetime(since_us)
        last_id = ""
        # The statement has no upper bound, for the reason that `PagedSearch` gives.
        while page := self._fetch(select, (time, time, last_id)):
            yield from (outline(row) for row in page if row[1] < until_us)
            if page[-1][1] >= until_us:
                return
            time = page[-1][0]
            last_id = page[-1][5]

    def contents(self) -> Iterator[dict[Position, Identity]]:
        select = "SELECT time, id, tenant_id FROM attempts WHERE time <= %s"
        after = ""
        values = self._fetch("SELECT max(time) FROM attempts", ())[0]
        while page := self._fetch(f"{select} {after} ORDER BY 1, 2 LIMIT {CONTENTS_PAGE}", values):
            yield {(microseconds(time), id_): (id_, tenant_id) for time, id_, tenant_id in page}
            after = "AND (time, id) > (%s, %s)"
            values = (values[0], *page[-1][:2])

    def rows_at(self, positions: Sequence[Position]) -> list[Row]:
        keys = [[as_datetime(time_us) for time_us, _ in positions], [id_ for _, id_ in positions]]
        among = "(time, id) IN (SELECT * FROM unnest(%s::timestamptz[], %s::text[]))"
        return [
            as_exact_row(_rows(found)) for found in self._fetch(_WITH_EVENTS.format(among), keys)
        ]

    def close(self) -> None:
        self._selects.close()

    def _newest_first(self, query: Query, size: int, before: Position | None) -> Iterator[Row]:
        where, values = _conditions(query)
        while True:
            below = "AND (time, id) < (%s, %s)" if before else ""
            position = [as_datetime(before[0]), before[1]] if before else []
            select = _WITH_EVENTS.format(f"{where} {below} {_NEWEST_FIRST} LIMIT {size}")
            page = [as_row(_rows(found)) for found in self._fetch(select, [*values, *position])]
            yield from page
            if len(page) < size:
                return
            before = page[-1].position


def _conditions(query: Query) -> tuple[str, list[object]]:
    tests = {
        "tenant_id = %s": query.tenant_id,
        "destination_id = %s": query.destination_id,
        "event_id = %s": query.event_id,
        "id = %s": query.attempt_id,
        f"{_FAILED} = %s": query.failed,
        "time >= %s": None if query.since_us is None else as_datetime(query.since_us),
        "time < %s": None if query.until_us is None else as_datetime(query.until_us),
        f"{_CODE} = ANY (%s)": query.codes and list(query.codes),
        "topic = %s": query.topic,
        "strpos(event_data, %s) > 0": query.event_text,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given) or "true", list(given.values())


def _rows(found: tuple[Any, ...]) -> Rows:
    attempt = found[: len(AttemptRow._fields)]
    event = found[len(AttemptRow._fields) :]
    return Rows(AttemptRow(*attempt), EventRow(*event) if event[0] else None)
