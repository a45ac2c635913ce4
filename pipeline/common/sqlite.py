"""Opening and migrating a SQLite file, for the log store and the disk buffers."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from pipeline.store.base import check_version, migrations

BUSY_TIMEOUT = 2.0


def connect(path: Path, schema: str, *, create: bool) -> sqlite3.Connection:
    """Every commit is synced. Without `create`, the file must exist and is only read."""
    uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
    db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=BUSY_TIMEOUT)
    try:
        steps = migrations(schema)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        check_version(str(path), version, len(steps))
        if not create:
            db.execute("PRAGMA query_only = ON")
            return db
        if version == 0 and schema == "buffer":
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")  # NORMAL may lose a commit when the power fails.
        if version < len(steps):
            _migrate(db, steps)
    except BaseException:
        db.close()
        raise
    return db


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _migrate(db: sqlite3.Connection, steps: list[str]) -> None:
    with transaction(db):
        (version,) = db.execute(
            "PRAGMA user_version"
        ).fetchone()  # Another may have got here first.
        for step in steps[version:]:
            for statement in step.split(";\n"):  # executescript would end the transaction.
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(steps)}")
