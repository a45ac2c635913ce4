"""Saves to the PostgreSQL store, which several nodes may share."""

from collections.abc import Collection, Iterator, Sequence

from pipeline.common.closing import closed_on_error
from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError, SettingsError
from pipeline.store.interface import SKIPPED, DeletedRow, Identity, Shrinking, Target
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.table import SCHEMA, Versioned
from pipeline.store.search import COLUMNS, SAVED_FIELDS

_TYPES = ("int8", "text", "text", "text", "text", "bool", "bytea", "bytea")
# All nodes insert rows in the order of the unique key, so overlapping batches cannot deadlock. The
# ids are drawn before that sort, in order of arrival, because they break ties in time. If a batch
# has an attempt twice, the first copy is saved.
_INSERT = f"""
    INSERT INTO logmq_entries (id, {COLUMNS}) OVERRIDING SYSTEM VALUE
    SELECT * FROM (
        SELECT nextval((SELECT pg_get_serial_sequence('logmq_entries', 'id')::regclass)) AS id, *
        FROM unnest({", ".join(f"%b::{kind}[]" for kind in _TYPES)}) AS batch ({COLUMNS})
        OFFSET 0
    ) AS numbered
    ORDER BY attempt_id COLLATE "C", tenant_id COLLATE "C", id
    ON CONFLICT (attempt_id, tenant_id) DO NOTHING
"""
_SAVED_AMONG = """
    SELECT attempt_key, tenant_key
    FROM unnest(%b::text[], %b::text[]) AS batch (attempt_key, tenant_key) WHERE EXISTS (
        SELECT FROM logmq_entries WHERE attempt_id = attempt_key AND tenant_id = tenant_key OFFSET 0
    )
"""
# Each step starts at the time where the last step ended, so it does not scan the deleted rows
# again.
_DELETE_TENANT = f"""
    DELETE FROM logmq_entries WHERE tenant_id = %s AND id = ANY (ARRAY (
        SELECT id FROM logmq_entries WHERE tenant_id = %s AND time_us >= %s
        ORDER BY time_us LIMIT 500
    )) RETURNING time_us, {", ".join(DeletedRow._fields)}
"""
_DELETE = """
    DELETE FROM logmq_entries WHERE time_us < %s AND id = ANY (ARRAY (
        SELECT id FROM logmq_entries WHERE time_us < %s ORDER BY time_us LIMIT %s
    ))
"""
_DURABILITY = """
    SELECT current_setting('fsync') = 'on', relpersistence = 'p'
    FROM pg_class WHERE oid = %s::regclass
"""
_SECONDS_PER_BYTE = 1e-6
KEEPS_OLD_ROWS = "PostgreSQL's own files, which keep deleted rows until it reuses their space"


def connect(url: str) -> Target:
    db = Connection(url)
    with closed_on_error(db):
        # SQL_ASCII stores any bytes unchanged, so a store that already exists in it keeps working.
        if db.encoding != "UTF8" and not (db.encoding == "SQL_ASCII" and Versioned(db).version()):
            raise SettingsError(
                f"store.url: the database is in {db.encoding}, which cannot hold every id; "
                "use one created with ENCODING 'UTF8'"
            )
        SCHEMA.migrate(Versioned(db))
    return PostgresWriter(db)


def seconds_for(entries: Sequence[Entry]) -> float:
    """Returns the extra seconds that a batch gets to be saved, in proportion to its size."""
    return sum([entry.size for entry in entries]) * _SECONDS_PER_BYTE


def durability_warnings(db: Connection, table: str) -> list[str]:
    ((syncs, is_logged),) = db.rows(_DURABILITY, [table])
    risks = {"fsync is off": not syncs, f"{table} is UNLOGGED": not is_logged}
    return [
        f"in {db.name}, {risk}, so a crash can lose entries that were acked"
        for risk, applies in risks.items()
        if applies
    ]


class PostgresWriter:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self.warnings: list[str] = []

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        columns = [[getattr(entry, name) for entry in entries] for name in SAVED_FIELDS]
        with self._db.transaction(seconds_for(entries), commit=commit, saves_rows=True):
            # Rows that were not inserted are usually duplicates, but a trigger may have skipped
            # one.
            if self._db.run(_INSERT, columns) < len(entries):
                attempts = {(e.attempt_id, e.tenant_id) for e in entries}
                if self.saved_among(attempts) != attempts:
                    raise EntryError(SKIPPED)

    def check(self) -> None:
        self.warnings = durability_warnings(self._db, "logmq_entries")

    def delete_before(self, time_us: int, limit: int) -> int:
        with self._db.transaction():
            return self._db.run(_DELETE, (time_us, time_us, limit))

    def shrink(self) -> Shrinking:
        # PostgreSQL's autovacuum reclaims the space of deleted rows.
        return Shrinking(False)

    def delete_tenant(self, tenant_id: str) -> Iterator[list[DeletedRow]]:
        since = -(2**63)
        while True:
            with self._db.transaction():
                rows = self._db.rows(_DELETE_TENANT, (tenant_id, tenant_id, since))
            if not rows:
                return
            since = max(row[0] for row in rows)
            yield [DeletedRow(*row[1:]) for row in rows]

    def scrub(self, *, at_any_size: bool) -> str | None:
        return KEEPS_OLD_ROWS

    def saved_among(self, attempts: Collection[Identity]) -> set[Identity]:
        return set(
            self._db.rows(_SAVED_AMONG, [[a for a, _ in attempts], [t for _, t in attempts]])
        )

    def identity(self) -> str:
        return f"postgresql {self._db.value('SELECT store_id FROM logmq_schema')}"

    def close(self) -> None:
        self._db.close()
