"""Saves entries to Outpost's tables."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from pipeline.entry.parsing import Entry
from pipeline.entry.times import EPOCH
from pipeline.errors import EntryError
from pipeline.outpost.tables.columns import Columns, columns_of
from pipeline.outpost.tables.postgres.batches import as_arrays, batch_of
from pipeline.outpost.tables.postgres.schema import check_version, open_tables
from pipeline.store.interface import SKIPPED, DeletedRow, Shrinking, Writer
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.writer import KEEPS_OLD_ROWS, durability_warnings, seconds_for

_ATTEMPT = ", ".join(Columns._fields[: Columns._fields.index("event_metadata")])
# Each table is written in the order of its key, so that nodes' batches cannot deadlock.
_INSERT = f"""
    WITH batch AS (SELECT * FROM {batch_of(Columns)}),
    new_events AS (
        INSERT INTO events (
            time, id, tenant_id, topic, eligible_for_retry, data, metadata, matched_destination_ids
        )
        SELECT event_time, own_event_id, tenant_id, topic, eligible_for_retry, event_data,
            event_metadata::jsonb, ARRAY (SELECT json_array_elements_text(matched::json))
        FROM batch WHERE attempt_number <= 1 ORDER BY event_time, own_event_id COLLATE "C"
        ON CONFLICT (time, id) DO NOTHING
    )
    INSERT INTO attempts ({_ATTEMPT}, event_metadata)
    SELECT {_ATTEMPT}, event_metadata::jsonb FROM batch
    ON CONFLICT (time, id) DO UPDATE
    SET (status, code, response_data) = (excluded.status, excluded.code, excluded.response_data)
"""
_DELETE_ATTEMPTS = """
    DELETE FROM attempts WHERE (time, id) IN (
        SELECT time, id FROM attempts WHERE time < %s ORDER BY time LIMIT %s
    )
"""
# A publisher chooses an event's time, which may be far older than its attempts. So an event stays
# for as long as any of its attempts does.
_DELETE_EVENTS = """
    DELETE FROM events WHERE (time, id) IN (
        SELECT time, id FROM events WHERE time < %s
        AND NOT EXISTS (SELECT FROM attempts WHERE event_id = events.id OFFSET 0)
        ORDER BY time LIMIT %s
    )
"""
_DELETE_TENANT = """
    DELETE FROM {table} WHERE (time, id) IN (
        SELECT time, id FROM {table} WHERE tenant_id = %s AND time >= %s::timestamptz
        ORDER BY time LIMIT 500
    ) RETURNING time{columns}
"""
_IDENTITY = """
    SELECT oid || ' ' || 'attempts'::regclass::oid FROM pg_database
    WHERE datname = current_database()
"""


def connect(url: str) -> Writer:
    return OutpostWriter(open_tables(url))


class OutpostWriter:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self.warnings: list[str] = []

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        # One statement may not change a row twice, so only the first copy of each attempt is kept.
        by_key = {row[:2]: row for row in map(columns_of, reversed(entries))}
        if not (rows := sorted(by_key.values())):
            return
        with self._db.transaction(seconds_for(entries), commit=commit, saves_rows=True):
            if self._db.run(_INSERT, as_arrays(rows)) < len(rows):
                raise EntryError(SKIPPED)

    def check(self) -> None:
        self.warnings = check_version(self._db) + durability_warnings(self._db, "attempts")

    def delete_before(self, time_us: int, limit: int) -> int:
        values = EPOCH + timedelta(microseconds=time_us), limit
        with self._db.transaction():
            deleted = self._db.run(_DELETE_ATTEMPTS, values)
            self._db.run(_DELETE_EVENTS, values)
        return deleted

    def shrink(self) -> Shrinking:
        # PostgreSQL's autovacuum reclaims the space of deleted rows.
        return Shrinking(False)

    def delete_tenant(self, tenant_id: str) -> Iterator[list[DeletedRow]]:
        for table, columns in (("attempts", ", destination_id, event_id, id"), ("events", "")):
            delete = _DELETE_TENANT.format(table=table, columns=columns)
            since = "-infinity"
            while True:
                with self._db.transaction():
                    rows = self._db.rows(delete, (tenant_id, since))
                if not rows:
                    break
                since = max(row[0] for row in rows)
                yield [DeletedRow(*row[1:]) for row in rows if columns]

    def scrub(self, *, at_any_size: bool) -> str | None:
        return KEEPS_OLD_ROWS

    def identity(self) -> str:
        return f"outpost {self._db.value(_IDENTITY)}"

    def close(self) -> None:
        self._db.close()
