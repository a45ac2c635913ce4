"""Checks the version of Outpost's tables."""

import contextlib

from pipeline.common.closing import closed_on_error
from pipeline.outpost.tables.migrations import check_migration
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.selects import Selects

VERSION = 10
_IS_OUTPOSTS = """
    SELECT count(*) FROM pg_attribute WHERE attrelid = to_regclass('events')
    AND attname = 'eligible_for_retry' AND to_regclass('schema_migrations') IS NOT NULL
"""
_LONE_EVENTS = """
    SELECT count(*) FROM events WHERE NOT EXISTS (
        SELECT FROM attempts WHERE event_id = events.id AND tenant_id = events.tenant_id
    )
"""


def open_tables(url: str, *, any_host: bool = False) -> Connection:
    db = Connection(url, any_host=any_host)
    with closed_on_error(db):
        check_version(db)
    return db


def check_version(db: Connection) -> list[str]:
    exists = db.value("SELECT to_regclass('schema_migrations') IS NOT NULL")
    found = db.rows("SELECT version, dirty FROM schema_migrations") if exists else []
    return check_migration(db.name, max(found, default=None), VERSION)


def holds_tables(url: str) -> bool:
    with contextlib.closing(Connection(url, any_host=True)) as db:
        return bool(db.value(_IS_OUTPOSTS))


def count_lone_events(url: str) -> int:
    with contextlib.closing(open_tables(url, any_host=True)) as db:
        return int(Selects(db, None).fetch(_LONE_EVENTS, ())[0][0])
