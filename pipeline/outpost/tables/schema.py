"""Checks that the tables are those that logmq knows. Only Outpost creates and migrates them."""

from pipeline.errors import NeedsPersonError
from pipeline.store.postgres.connection import Connection

VERSION = 10
_REMEDY = "run `outpost migrate apply`, of Outpost 1.2 or later"


def open_tables(url: str, *, any_host: bool = False) -> Connection:
    db = Connection(url.removeprefix("outpost:"), any_host=any_host)
    with db.closed_on_error():
        check_version(db)
    return db


def check_version(db: Connection) -> list[str]:
    """Returns warnings."""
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
