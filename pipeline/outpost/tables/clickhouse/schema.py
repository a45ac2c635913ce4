"""Names Outpost's tables, and checks their version."""

import contextlib

from pipeline.common.closing import closed_on_error
from pipeline.outpost.tables.interface import OutpostStore
from pipeline.outpost.tables.migrations import check_migration
from pipeline.store.clickhouse.connection import Connection
from pipeline.store.clickhouse.own_table import describe
from pipeline.store.clickhouse.table import Table, TimeColumn, quoted

VERSION = 3


class Tables:
    def __init__(self, deployment_id: str) -> None:
        prefix = deployment_id and f"{deployment_id}_"
        self.attempts = Table(
            bare_name=f"{prefix}attempts",
            time=TimeColumn("attempt_time", is_in_ms=True),
            row_id="attempt_id",
            failed="(lower(status) != 'success')",
            event="data",
        )
        self.events = Table(f"{prefix}events", TimeColumn("event_time", is_in_ms=True), "event_id")
        self.migrations = f"{prefix}schema_migrations"

    def check_version(self, db: Connection) -> list[str]:
        # That table is a log, whose last row is the state.
        last = (
            f"SELECT version, dirty FROM {quoted(self.migrations)} ORDER BY sequence DESC LIMIT 1"
        )
        found = db.rows(last) if describe(db, self.migrations, "name") else []
        name = f"{db.name}, by its table {self.migrations},"
        return check_migration(name, found[0] if found else None, VERSION)


def open_tables(store: OutpostStore) -> tuple[Connection, Tables]:
    db = Connection(store)
    tables = Tables(store.deployment_id)
    with closed_on_error(db):
        tables.check_version(db)
    return db, tables


def holds_tables(store: OutpostStore) -> bool:
    tables = Tables(store.deployment_id)
    with contextlib.closing(Connection(store)) as db:
        key = describe(db, tables.attempts.bare_name, "sorting_key") or ""
        return "attempt_time" in key and bool(describe(db, tables.migrations, "name"))


def count_lone_events(store: OutpostStore) -> int:
    db, tables = open_tables(store)
    key = "sipHash64(tenant_id, event_id)"
    select = f"""
        SELECT count() FROM {tables.events.name} FINAL
        WHERE {key} NOT IN (SELECT {key} FROM {tables.attempts.name})
    """
    with contextlib.closing(db):
        return int(db.value(select))
