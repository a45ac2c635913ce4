"""Saves entries to Outpost's tables in ClickHouse."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Any

import msgspec

from pipeline.entry.parsing import Entry
from pipeline.outpost.tables.clickhouse.schema import Tables
from pipeline.outpost.tables.columns import NO_TIME, columns_of, with_go_escapes
from pipeline.outpost.tables.rows import AttemptRow, EventRow, compact, microseconds, rows_of
from pipeline.store.clickhouse.connection import Connection
from pipeline.store.clickhouse.saving import Blocks, TableWriter
from pipeline.store.clickhouse.table import whole_ms

_RENAMED = {"event_data": "data", "event_metadata": "metadata"}
# These name the column for each field of an AttemptRow, and of an EventRow.
ATTEMPT_COLUMNS = ["attempt_time", "attempt_id"] + [
    _RENAMED.get(name, name) for name in AttemptRow._fields[2:]
]
EVENT_COLUMNS = ["event_time", "event_id", *EventRow._fields[2:]]


def _as_ms(moment: datetime) -> int:
    return 0 if moment == NO_TIME else whole_ms(microseconds(moment))


_CONVERSIONS: dict[str, Callable[[Any], object]] = {
    "attempt_time": _as_ms,
    "event_time": _as_ms,
    "metadata": with_go_escapes,
    "matched_destination_ids": msgspec.json.Decoder(list[str]).decode,
}


class OutpostWriter(TableWriter):
    def __init__(self, db: Connection, tables: Tables) -> None:
        super().__init__(db, tables.attempts, [tables.events])
        self._tables = tables

    def check(self) -> None:
        self.warnings = self._tables.check_version(self._db)

    def delete_before(self, time_us: int, limit: int) -> int:
        attempts = self._tables.attempts
        events = self._tables.events
        is_old_event = events.time.is_before(time_us)
        # A publisher chooses an event's time, which may be far older than its attempts. So an event
        # stays for as long as any of its attempts does.
        in_use = f"SELECT event_id FROM {attempts.name} WHERE {is_old_event}"
        tests = {
            attempts.name: attempts.time.is_before(time_us),
            events.name: f"{is_old_event} AND event_id NOT IN ({in_use})",
        }
        return self._expiry.run(tests)

    def _blocks(self, entries: Sequence[Entry]) -> Blocks:
        # As in Outpost's own service, the last entry of an attempt or of an event wins.
        attempts = {(row.tenant_id, row.id): row for row in map(columns_of, entries)}.values()
        events = {
            (row.event_time, row.own_event_id): (
                row.event_time, row.own_event_id, row.tenant_id, row.topic, row.eligible_for_retry,
                row.event_data, row.event_metadata, row.matched,
            )
            for row in attempts
            if row.attempt_number <= 1
        }  # fmt: skip
        return self._blocks_of(attempts, events.values())

    def _blocks_of(
        self, attempts: Collection[Sequence[object]], events: Collection[Sequence[object]]
    ) -> Blocks:
        # Attempts go first, so that a refused one leaves no event, and retention takes no event
        # whose attempt is about to follow.
        tables = self._tables
        parts = (tables.attempts, ATTEMPT_COLUMNS, attempts), (tables.events, EVENT_COLUMNS, events)
        return {table: _by_column(names, rows) for table, names, rows in parts if rows}


class OutpostRestorer(OutpostWriter):
    """Writes for `store copy`. ClickHouse has no NULL, so that becomes what Outpost writes."""

    def _blocks(self, entries: Sequence[Entry]) -> Blocks:
        rows = list(map(rows_of, entries))
        attempts = [
            attempt._replace(
                code=attempt.code or "",
                response_data=attempt.response_data or "null",
                event_metadata=compact(attempt.event_metadata),
            )
            for attempt, _ in rows
        ]
        events = [event._replace(metadata=compact(event.metadata)) for _, event in rows if event]
        return self._blocks_of(attempts, events)


def _by_column(names: list[str], rows: Collection[Sequence[object]]) -> dict[str, list[object]]:
    """Turns rows into columns. A row may have more values than there are names."""
    return {
        name: list(map(_CONVERSIONS[name], values) if name in _CONVERSIONS else values)
        for name, values in zip(names, zip(*rows, strict=True), strict=False)
    }
