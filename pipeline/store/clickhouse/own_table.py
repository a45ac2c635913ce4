"""logmq's own table, whose comment has the schema's version.

ClickHouse has no transactions. So each step of the schema must be safe to run twice, and must set
the comment itself, in the same statement.
"""

import contextlib
import re

from pipeline.common.migrations import Schema
from pipeline.errors import NeedsPersonError
from pipeline.store.clickhouse.connection import Connection, literal
from pipeline.store.clickhouse.table import Table, TimeColumn

SCHEMA = Schema(__package__)
TABLE = Table("logmq_entries", TimeColumn("time_us"), row_id="id")


def describe(db: Connection, table: str, column: str) -> str | None:
    """Returns a column of system.tables, or None if the user can see no such table."""
    select = f"SELECT toString({column}) FROM system.tables WHERE database = currentDatabase()"
    found = db.rows(f"{select} AND name = {literal(table)}")
    return found[0][0] if found else None


class Versioned:
    """Adapts a connection to the interface that `Schema` runs migrations through."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.name = db.name

    def version(self) -> int:
        comment = describe(self._db, TABLE.bare_name, "comment")
        if comment is None:
            return 0
        if found := re.fullmatch(r"logmq schema (\d+)", comment):
            return int(found[1])
        raise NeedsPersonError(
            f"{self.name} has a table {TABLE.bare_name} whose comment names no schema",
            "give it back its comment, such as 'logmq schema 1'",
        )

    def migrating(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def apply(self, step: str, version: int) -> None:
        # A server whose data folder is given as a relative path cannot find a part's folder to sync
        # it, and would fail every insert.
        select = "SELECT data_path FROM system.databases WHERE name = currentDatabase()"
        # A user without a grant on the database sees no row, and the step then says what to grant.
        if any(not path.startswith("/") for (path,) in self._db.rows(select)):
            step = step.replace("fsync_part_directory = 1", "fsync_part_directory = 0")
        self._db.rows(step)
