"""Saves to the PostgreSQL store, which several nodes may share."""

from collections.abc import Sequence

from pipeline.entry.parsing import Entry
from pipeline.store.interface import Row, Writer
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.table import SCHEMA, Versioned
from pipeline.store.search import COLUMNS

_TYPES = ("int8", "text", "text", "text", "text", "bool", "bytea", "bytea")
# Nodes insert in one order, so that overlapping batches cannot deadlock. Ids follow arrival, which
# breaks ties in time, and the first of two copies wins.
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
_DELETE = """
    DELETE FROM logmq_entries WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM logmq_entries WHERE time_us < %s
        ORDER BY time_us LIMIT %s FOR UPDATE SKIP LOCKED
    ))
"""


def connect(url: str) -> Writer:
    db = Connection(url)
    with db.closed_on_error():
        # An entry is acked on the strength of a commit, whatever the server's default.
        if db.value("SHOW synchronous_commit") == "off":
            db.run("SET synchronous_commit = on")
        SCHEMA.migrate(Versioned(db))
    return PostgresWriter(db)


class PostgresWriter:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def save(self, entries: Sequence[Entry]) -> None:
        columns = [[getattr(entry, name) for entry in entries] for name in Row.__struct_fields__]
        self._db.run(_INSERT, columns)

    def delete_before(self, time_us: int, limit: int) -> int:
        return self._db.run(_DELETE, (time_us, limit))

    def identity(self) -> str:
        return f"postgresql {self._db.value('SELECT store_id FROM logmq_schema')}"

    def close(self) -> None:
        self._db.close()
