"""The log store in a SQLite file."""

import contextlib
import socket
import sqlite3
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from pathlib import Path
from zlib import crc32

import msgspec

from pipeline.common import sqlite as sqlite_files
from pipeline.entry.parsing import Entry
from pipeline.errors import LogmqError, UnavailableError
from pipeline.store.base import COLUMNS, Cursor, Query, RefusedError, Row, Store, conditions

_SEGMENT_ROWS = 4096
_ATTEMPTS_PER_MOVE = 32768
_TENANT_BITS = 23
_FIELDS = 2 + len(Row.__struct_fields__)
# One statement inserts many rows, so SQLite works on them without the interpreter's lock. Sizes
# are powers of two, so that few statements are ever prepared. OR FAIL spares SQLite a journal for
# each statement: the transaction is rolled back whole anyway.
_INSERTS = {
    rows: f"INSERT OR FAIL INTO entries (segment, fingerprint, {COLUMNS}) VALUES "
    + ", ".join([f"({', '.join('?' * _FIELDS)})"] * rows)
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


def _entries_with(test: str) -> str:
    """Selects the ids of the rows whose fingerprint passes `test`."""
    tables = ("new_attempts", "old_attempts")
    return " UNION ALL ".join(f"SELECT entry FROM {t} WHERE fingerprint {test}" for t in tables)


_FIND_SAVED = f"""
    WITH wanted AS MATERIALIZED (SELECT value FROM json_each(?))
    SELECT attempt_id, tenant_id FROM entries WHERE id IN ({_entries_with("IN wanted")})
"""


def fingerprint(attempt_id: str, tenant_id: str) -> int:
    """Only narrows a search, so collisions are harmless. Part of the stored format.

    The tenant has the low bits, so that one range holds an attempt id under every tenant.
    """
    high = int.from_bytes(blake2b(attempt_id.encode(), digest_size=5).digest())
    return high << _TENANT_BITS | crc32(tenant_id.encode()) >> (32 - _TENANT_BITS)


class SqliteStore(Store):
    def __init__(self, path: Path, *, create: bool) -> None:
        self._path = path
        if not create and not path.exists():
            raise LogmqError(f"there is no log store at {path}; `logmq run` creates it")
        with self._errors():
            self._db = sqlite_files.connect(path, "sqlite", create=create)
            if create:
                self._db.execute("PRAGMA cache_size = -32768")
                self._db.execute("PRAGMA wal_autocheckpoint = 4096")
                self._db.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")

    def save(self, entries: Sequence[Entry]) -> None:
        with self._errors(), sqlite_files.transaction(self._db):
            (last,) = self._db.execute("SELECT coalesce(max(id), 0) FROM entries").fetchone()
            fresh = self._unsaved(entries)
            self._insert(fresh, last)
            self._db.execute(
                "INSERT OR FAIL INTO new_attempts SELECT fingerprint, id FROM entries WHERE id > ?",
                (last,),
            )
            if (last + len(fresh)) // _ATTEMPTS_PER_MOVE > last // _ATTEMPTS_PER_MOVE:
                self._db.execute("INSERT OR FAIL INTO old_attempts SELECT * FROM new_attempts")
                self._db.execute("DELETE FROM new_attempts")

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

    def _unsaved(self, entries: Sequence[Entry]) -> list[tuple[int, Entry]]:
        """The first copy of each attempt that is not in the table, with its fingerprint."""
        prints = [fingerprint(e.attempt_id, e.tenant_id) for e in entries]
        seen = set(self._db.execute(_FIND_SAVED, (msgspec.json.encode(prints).decode(),)))
        fresh = []
        for mark, e in zip(prints, entries, strict=True):
            if (identity := (e.attempt_id, e.tenant_id)) not in seen:
                seen.add(identity)
                fresh.append((mark, e))
        return fresh

    def _insert(self, fresh: list[tuple[int, Entry]], last_id: int) -> None:
        done = 0
        while done < len(fresh):
            rows = next(size for size in _INSERTS if size <= len(fresh) - done)
            segment = (last_id + done) // _SEGMENT_ROWS
            values: list[object] = []
            for mark, e in fresh[done : done + rows]:
                values += (segment, mark, e.time_us, e.tenant_id, e.destination_id, e.event_id,
                           e.attempt_id, int(e.failed), e.event, e.attempt)  # fmt: skip
            self._db.execute(_INSERTS[rows], values)
            done += rows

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
            low = fingerprint(query.attempt_id, "")
            rows = _entries_with(f"BETWEEN {low} AND {low + 2**_TENANT_BITS - 1}")
            source = f"({rows}) CROSS JOIN entries ON id = entry"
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
