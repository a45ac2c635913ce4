"""Checks the version of Outpost's tables. Only Outpost creates and migrates them."""

import contextlib

from pipeline.errors import NeedsPersonError
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.selects import Selects

VERSION = 10
_REMEDY = "run `outpost migrate apply`, of Outpost 1.2 or later"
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
    with db.closed_on_error():
        check_version(db)
    return db


def check_version(db: Connection) -> list[str]:
    """Raises NeedsPersonError for an old or dirty schema. Returns a warning for a newer one."""
    exists = db.value("SELECT to_regclass('schema_migrations') IS NOT NULL")
    found = db.rows("SELECT version, dirty FROM schema_migrations") if exists else []
    if not found:
        raise NeedsPersonError(f"{db.name} has none of Outpost's migrations", _REMEDY)
    version, is_dirty = max(found)
    at = f"{db.name} is at Outpost's migration {version}"
    if is_dirty:
        raise NeedsPersonError(f"{at}, which is marked dirty", "finish or repair it with Outpost")
    if version < VERSION:
        raise NeedsPersonError(f"{at}, and logmq needs {VERSION}", _REMEDY)
    newer = f"{at}, and logmq knows {VERSION}; check that its rows still suit Outpost, or upgrade"
    return [newer] if version > VERSION else []


def holds_tables(url: str) -> bool:
    """Returns whether the database has Outpost's tables, at any migration."""
    with contextlib.closing(Connection(url, any_host=True)) as db:
        return bool(db.value(_IS_OUTPOSTS))


def count_lone_events(url: str) -> int:
    """Counts the events that have no attempt. No entry can carry them to another store."""
    with contextlib.closing(open_tables(url, any_host=True)) as db:
        return int(Selects(db, None).fetch(_LONE_EVENTS, ())[0][0])
