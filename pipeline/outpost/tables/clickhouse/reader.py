"""Searches Outpost's attempts in ClickHouse, and rebuilds an entry's JSON from each row."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import msgspec

from pipeline.entry.times import as_datetime
from pipeline.outpost.tables.clickhouse.schema import Tables
from pipeline.outpost.tables.clickhouse.writer import ATTEMPT_COLUMNS, EVENT_COLUMNS
from pipeline.outpost.tables.rows import AttemptRow, EventRow, Rows, as_exact_row, as_row
from pipeline.store.clickhouse.connection import Connection, literals
from pipeline.store.clickhouse.searching import TableReader
from pipeline.store.clickhouse.table import TimeColumn
from pipeline.store.interface import Position, Row

_EVENT_TIME = ATTEMPT_COLUMNS.index("event_time")
# An attempt belongs to the event that has these values, which are the first of an EventRow.
_event_key = itemgetter(*map(ATTEMPT_COLUMNS.index, EVENT_COLUMNS[:3]))


class OutpostReader(TableReader):
    _ID_TYPE = str

    def __init__(self, db: Connection, tables: Tables, seconds: float | None) -> None:
        super().__init__(db, tables.attempts, seconds)
        self._events = tables.events

    def _fetch_exactly(self, positions: Sequence[Position]) -> list[Row]:
        return list(map(as_exact_row, self._find(positions, 0)))

    def _fetch(self, positions: Sequence[Position], max_bytes: int) -> list[Row]:
        return list(map(as_row, self._find(positions, max_bytes)))

    def _find(self, positions: Sequence[Position], max_bytes: int) -> list[Rows]:
        select = f"SELECT {_as_selected(ATTEMPT_COLUMNS)} FROM {self._table.name} FINAL"
        found = self._db.rows(
            f"{select} PREWHERE {self._is_at(positions)}", max_result_bytes=max_bytes
        )
        if not found:
            return []
        keys = [_event_key(row) for row in found]
        events = {row[:3]: _as_event(row) for row in self._find_events(keys, max_bytes)}
        return [
            Rows(_as_attempt(row), events.get(key)) for row, key in zip(found, keys, strict=True)
        ]

    def _find_events(self, keys: list[tuple[int, str, str]], max_bytes: int) -> list[Any]:
        events = self._events
        times = events.time.is_among(time_us for time_us, _, _ in keys)
        ids = literals({event_id for _, event_id, _ in keys})
        select = f"SELECT {_as_selected(EVENT_COLUMNS)} FROM {events.name}"
        return self._db.rows(
            f"{select} PREWHERE {times} AND event_id IN {ids}", max_result_bytes=max_bytes
        )


def _as_selected(columns: list[str]) -> str:
    """Selects times as µs, since the driver would round them through a float."""
    return ", ".join(
        TimeColumn(name, is_in_ms=True).in_us if name.endswith("_time") else name
        for name in columns
    )


def _as_attempt(values: Any) -> AttemptRow:
    row = AttemptRow._make(values)
    # The driver may give a Bool as a number.
    return row._replace(
        time=as_datetime(values[0]),
        event_time=as_datetime(values[_EVENT_TIME]),
        manual=bool(row.manual),
        eligible_for_retry=bool(row.eligible_for_retry),
    )


def _as_event(values: Any) -> EventRow:
    matched = msgspec.json.encode(values[-1]).decode()
    row = EventRow._make([as_datetime(values[0]), *values[1:-1], matched])
    return row._replace(eligible_for_retry=bool(row.eligible_for_retry))
