"""The log store in a SQLite file."""

import contextlib
import socket
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline import sqlite_files
from pipeline.entry import Entry
from pipeline.errors import LogmqError, UnavailableError
from pipeline.store.base import COLUMNS, Cursor, Query, RefusedError, Row, Store, conditions

_SEGMENT_ROWS = 4096
_FIELDS = 1 + len(Row.__struct_fields__)
# One statement inserts many rows, so SQLite works on them without the interpreter's lock. Sizes
# are powers of two, so that few statements are ever prepared. OR FAIL spares SQLite a journal for
# each statement: the transaction is rolled back whole anyway.
_INSERTS = {
    rows: f"INSERT OR FAIL INTO entries (segment, {COLUMNS}) VALUES "
    + ", ".join([f"({', '.join('?' * _FIELDS)})"] * rows)
    + " ON CONFLICT (attempt_id, tenant_id) DO NOTHING"
    for rows in (512, 256, 128, 64, 32, 16, 8, 4, 2, 1)
}
# Newest first, so that a search with a limit finds its answer early.
_SEGMENTS = """(
    WITH RECURSIVE every (number) AS (
        SELECT max(segment) FROM entries
        UNION ALL
        SELECT (SELECT max(segment) FROM entries WHERE segment < number) FROM every
        WHERE number IS NOT NULL
    ) SELECT number FROM every
)"""


def _checkpoint_pages(rows: int) -> int:
    """A checkpoint writes once each page of by_attempt that several batches changed, so it pays to
    wait for a log about as long as that index. The cap bounds the stall of the batch that meets it.
    """
    return max(4096, min(rows // 24, 32768))


class SqliteStore(Store):
    def __init__(self, path: Path, *, create: bool) -> None:
        self._path = path
        if not create and not path.exists():
            raise LogmqError(f"there is no log store at {path}; `logmq run` creates it")
        with self._errors():
            self._db = sqlite_files.connect(path, "sqlite", create=create)
            if create:
                self._db.execute("PRAGMA cache_size = -32768")
                self._db.execute(f"PRAGMA journal_size_limit = {160 * 2**20}")

    def save(self, entries: Sequence[Entry]) -> None:
        with self._errors(), sqlite_files.transaction(self._db):
            (last,) = self._db.execute("SELECT coalesce(max(id), 0) FROM entries").fetchone()
            self._db.execute(f"PRAGMA wal_autocheckpoint = {_checkpoint_pages(last)}")
            done = 0
            while done < len(entries):
                rows = next(size for size in _INSERTS if size <= len(entries) - done)
                segment = (last + done) // _SEGMENT_ROWS
                values: list[object] = []
                for e in entries[done : done + rows]:
                    values += (segment, e.time_us, e.tenant_id, e.destination_id, e.event_id,
                               e.attempt_id, int(e.failed), e.event, e.attempt)  # fmt: skip
                self._db.execute(_INSERTS[rows], values)
                done += rows

    def delete_before(self, time_us: int, limit: int) -> int:
        old = "SELECT id FROM entries WHERE failed IN (0, 1) AND time_us < ? LIMIT ?"
        with self._errors():
            delete = f"DELETE FROM entries WHERE id IN ({old})"
            return self._db.execute(delete, (time_us, limit)).rowcount

    def count(self, query: Query) -> int:
        with self._errors():
            return int(self._select("count(*)", query, None, "").fetchone()[0])

    def identity(self) -> str:
        return f"sqlite {socket.gethostname()}:{self._path.resolve()}"

    def close(self) -> None:
        self._db.close()

    def _page(self, query: Query, before: Cursor | None, limit: int) -> list[Cursor]:
        order = f"ORDER BY time_us DESC, id DESC LIMIT {limit}"
        with self._errors():
            return self._select("time_us, id", query, before, order).fetchall()

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM entries WHERE id IN ({', '.join('?' * len(ids))})"
        with self._errors():
            found = self._db.execute(f"{select} ORDER BY time_us DESC, id DESC", ids).fetchall()
        return [Row(*row) for row in found]

    def _select(self, what: str, query: Query, before: Cursor | None, tail: str) -> sqlite3.Cursor:
        where, values = conditions(query, before, "?")
        segmented = {
            "by_event": query.event_id,
            "by_destination": query.destination_id,
            "by_tenant": query.tenant_id,
        }
        index = next((name for name, value in segmented.items() if value is not None), None)
        if query.attempt_id is not None:
            source = "entries INDEXED BY by_attempt"
        elif index:
            source = f"{_SEGMENTS} CROSS JOIN entries INDEXED BY {index} ON segment = number"
        else:
            source = "entries INDEXED BY by_status"
            where += " AND failed IN (0, 1)" if query.failed is None else ""
        return self._db.execute(f"SELECT {what} FROM {source} WHERE {where} {tail}", values)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.DataError) as error:
            raise RefusedError(str(error)) from None
        except sqlite3.Error as error:
            raise UnavailableError(f"the store at {self._path}: {error}") from None
