"""The schema, whose version is in the table logmq_schema."""

import contextlib
from collections.abc import Iterator

from pipeline.common.migrations import Schema
from pipeline.store.postgres.connection import Connection

SCHEMA = Schema(__package__)

_MIGRATION_LOCK = int.from_bytes(b"logmq")
# This avoids to_regclass, whose cache would miss a table that another node created while this node
# waited for the lock.
_HAS_VERSION = """
    SELECT count(*) FROM pg_tables
    WHERE tablename = 'logmq_schema' AND schemaname = ANY (current_schemas(false))
"""
_MAKE_VERSION = "CREATE TABLE logmq_schema AS SELECT 0 AS version, gen_random_uuid() AS store_id"


class Versioned:
    """Adapts a connection to the interface that `Schema` runs migrations through."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.name = db.name

    def version(self) -> int:
        if not self._db.value(_HAS_VERSION):
            return 0
        return int(self._db.value("SELECT version FROM logmq_schema"))

    @contextlib.contextmanager
    def migrating(self) -> Iterator[None]:
        with self._db.transaction():
            self._db.run("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
            yield

    def apply(self, step: str, version: int) -> None:
        if version == 1:
            self._db.run(_MAKE_VERSION)
        self._db.run(step)
        self._db.run("UPDATE logmq_schema SET version = %s", [version])
