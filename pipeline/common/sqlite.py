"""A SQLite file with a versioned schema, for the log store and the disk buffers."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pipeline.common.migrations import Schema

_BUSY_TIMEOUT = 2.0


class SqliteFile:
    """Every commit is synced. Unless `writable`, the file must exist and is only read.

    `pragmas` run before the schema is made.
    """

    def __init__(
        self, path: Path, schema: Schema, *, writable: bool, pragmas: Sequence[str] = ()
    ) -> None:
        self.name = str(path)
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'rw'}"
        self._db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=_BUSY_TIMEOUT)
        self.execute, self.execute_many = self._db.execute, self._db.executemany
        self.execute_script = self._db.executescript
        # With synchronous = NORMAL, a commit may be lost when the power fails.
        own = ("journal_mode = WAL", "synchronous = FULL") if writable else ("query_only = ON",)
        try:
            schema.version_of(self)
            for pragma in (*pragmas, *own):
                self.execute(f"PRAGMA {pragma}")
            if writable:
                schema.migrate(self)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def value(self, select: str) -> Any:
        return self.execute(select).fetchone()[0]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    migrating = transaction

    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def apply(self, step: str, version: int) -> None:
        for statement in step.split(";\n"):  # executescript would end the transaction.
            self.execute(statement)
        self.execute(f"PRAGMA user_version = {version}")
