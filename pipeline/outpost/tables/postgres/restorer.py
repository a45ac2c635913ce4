"""Writes to Outpost's tables for `store copy`, and leaves existing rows unchanged."""

from collections.abc import Collection, Sequence

from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError
from pipeline.outpost.tables.postgres.batches import as_arrays, batch_of
from pipeline.outpost.tables.postgres.schema import open_tables
from pipeline.outpost.tables.postgres.writer import OutpostWriter
from pipeline.outpost.tables.rows import AttemptRow, EventRow, rows_of
from pipeline.store.interface import Identity, Target
from pipeline.store.postgres.writer import seconds_for

# Like the log service, this writes each table in key order, so the two cannot deadlock.
_INSERT_EVENTS = f"""
    INSERT INTO events ({", ".join(EventRow._fields)})
    SELECT time, id, tenant_id, topic, eligible_for_retry, data, metadata::jsonb,
        ARRAY (SELECT json_array_elements_text(matched_destination_ids::json))
    FROM {batch_of(EventRow)} ORDER BY time, id COLLATE "C" ON CONFLICT (time, id) DO NOTHING
"""
_INSERT_ATTEMPTS = f"""
    INSERT INTO attempts ({", ".join(AttemptRow._fields)})
    SELECT {", ".join(AttemptRow._fields).replace("event_metadata", "event_metadata::jsonb")}
    FROM {batch_of(AttemptRow)} ORDER BY time, id COLLATE "C" ON CONFLICT (time, id) DO NOTHING
"""
_SKIPPED = "another tenant's attempt has its id and time, or a trigger skipped the row"
_SAVED_AMONG = """
    SELECT attempt_key, tenant_key
    FROM unnest(%b::text[], %b::text[]) AS batch (attempt_key, tenant_key) WHERE EXISTS (
        SELECT FROM (SELECT tenant_id FROM attempts WHERE id = attempt_key OFFSET 0) AS found
        WHERE tenant_id = tenant_key
    )
"""


def connect(url: str) -> Target:
    return OutpostRestorer(open_tables(url))


class OutpostRestorer(OutpostWriter):
    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        rows = list(map(rows_of, entries))
        attempts = [row.attempt for row in rows]
        events = [row.event for row in rows if row.event]
        with self._db.transaction(seconds_for(entries), commit=commit, saves_rows=True):
            if events:
                self._db.run(_INSERT_EVENTS, as_arrays(events))
            if attempts and self._db.run(_INSERT_ATTEMPTS, as_arrays(attempts)) < len(attempts):
                wanted = {(attempt.id, attempt.tenant_id) for attempt in attempts}
                if self.saved_among(wanted) != wanted:
                    raise EntryError(_SKIPPED)

    def saved_among(self, attempts: Collection[Identity]) -> set[Identity]:
        return set(
            self._db.rows(_SAVED_AMONG, [[a for a, _ in attempts], [t for _, t in attempts]])
        )
