"""Saves to the SQLite store. A batch writes to few pages, however large the table is."""

import socket
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError
from pipeline.store.interface import SKIPPED, DeletedRow, Identity, Shrinking
from pipeline.store.search import COLUMNS, SAVED_FIELDS
from pipeline.store.sqlite.rebuild import remove_copies
from pipeline.store.sqlite.shrinking import Shrinker
from pipeline.store.sqlite.table import (
    ATTEMPT_TABLES,
    DELETE_BY_IDS,
    SEGMENTS,
    errors,
    fingerprint,
    index_attempts,
    last_id,
    open_for_writing,
)

_SEGMENT_ROWS = 4096
_FIELDS = 2 + len(SAVED_FIELDS)
# One statement inserts many rows, so SQLite works on them without holding the GIL. The statements
# come in few sizes, so few are ever prepared. OR FAIL spares SQLite a journal for each statement,
# which it does not need because a failure rolls the whole transaction back.
_INSERTS = {
    rows: f"INSERT OR FAIL INTO entries (segment, fingerprint, {COLUMNS}) VALUES "
    + ", ".join([f"({', '.join('?' * _FIELDS)})"] * rows)
    for rows in (1000, 500, 250, 100, 50, 25, 10, 5, 2, 1)
}
# This is a join because IN would first sort the list into a table. CROSS JOIN fixes the loop order.
_FIND_SAVED = " UNION ALL ".join(
    f"""SELECT attempt_id, tenant_id FROM json_each(:fingerprints)
    CROSS JOIN {table} ON {table}.fingerprint = value CROSS JOIN entries ON entries.id = entry"""
    for table in ATTEMPT_TABLES
)
_OLDER_IDS = """
    SELECT json_group_array(id)
    FROM (SELECT id FROM entries WHERE failed IN (0, 1) AND time_us < ? LIMIT ?)
"""
_TENANTS_ROWS = f"""
    SELECT id, {", ".join(DeletedRow._fields)} FROM entries INDEXED BY by_tenant
    WHERE segment = ? AND tenant_id = ? LIMIT 500
"""


class SqliteWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._shrinker = Shrinker(path)
        self._is_deleting = False
        self.warnings: list[str] = []
        self._open()

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        with errors(self._path), self._db.transaction(commit=commit):
            try:
                self._save(entries)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                    raise
                # A trigger can raise this general error for a single row.
                raise EntryError(str(error)) from None
        if not self._db.is_in_place():
            self._reopen()
            self.save(entries, commit=commit)

    def check(self) -> None:
        with errors(self._path), self._db.transaction():
            self._db.value("SELECT max(id) FROM entries")
        if not self._db.is_in_place():
            self._reopen()

    def delete_before(self, time_us: int, limit: int) -> int:
        with errors(self._path), self._db.transaction():
            ids = self._db.execute(_OLDER_IDS, (time_us, limit)).fetchone()[0]
            deleted = self._db.execute(DELETE_BY_IDS, (ids,)).rowcount
        self._shrinker.note_deleted(ids)
        self._is_deleting = deleted == limit
        return deleted

    def shrink(self) -> Shrinking:
        with errors(self._path):
            shrinking = self._shrinker.step(self._db, is_deleting=self._is_deleting)
        if self._db.is_closed:
            self._open()
        return shrinking

    def delete_tenant(self, tenant_id: str) -> Iterator[list[DeletedRow]]:
        with errors(self._path):
            self._db.use_long_busy_timeout()
            for (segment,) in self._db.execute(f"SELECT number FROM {SEGMENTS}").fetchall():
                while rows := self._db.execute(_TENANTS_ROWS, (segment, tenant_id)).fetchall():
                    # Retention may have deleted a row since the SELECT, and another tenant's new
                    # row may have its id.
                    with self._db.transaction():
                        delete = "DELETE FROM entries WHERE id = ? AND tenant_id = ?"
                        self._db.execute_many(delete, [(row[0], tenant_id) for row in rows])
                    yield [DeletedRow(*row[1:]) for row in rows]
                    while self._shrinker.release_pages(self._db):
                        yield []

    def scrub(self, *, at_any_size: bool) -> str | None:
        remove_copies(self._path)
        with errors(self._path):
            return self._db.scrub(at_any_size=at_any_size)

    def saved_among(self, attempts: Collection[Identity]) -> set[Identity]:
        with errors(self._path):
            return self._saved_with([fingerprint(*attempt) for attempt in attempts]) & {*attempts}

    def identity(self) -> str:
        return f"sqlite {socket.gethostname()}:{self._path.resolve()}"

    def close(self) -> None:
        self._shrinker.drop_rebuild()
        self._db.checkpoint()
        self._db.close()

    def _open(self) -> None:
        with errors(self._path):
            self._db = open_for_writing(self._path)

    def _reopen(self) -> None:
        self.close()
        self._open()
        self.warnings = [
            f"the store at {self._path} was removed or replaced while logmq ran; entries saved "
            "before then may be missing from the file that is there now"
        ]

    def _save(self, entries: Sequence[Entry]) -> None:
        last = last_id(self._db)
        fresh = self._unsaved(entries)
        self._insert(fresh, last)
        index_attempts(self._db, last, last + len(fresh))

    def _unsaved(self, entries: Sequence[Entry]) -> list[tuple[int, Entry]]:
        """Returns the first copy of each attempt that is not in the table, with its fingerprint."""
        fingerprints = [fingerprint(e.attempt_id, e.tenant_id) for e in entries]
        seen = self._saved_with(fingerprints)
        keyed = zip(fingerprints, entries, strict=True)
        # This is the usual case: the batch has no duplicates.
        if not seen and len(set(fingerprints)) == len(fingerprints):
            return list(keyed)
        fresh = []
        for key, e in keyed:
            if (identity := (e.attempt_id, e.tenant_id)) not in seen:
                seen.add(identity)
                fresh.append((key, e))
        return fresh

    def _saved_with(self, fingerprints: list[int]) -> set[Identity]:
        as_json = msgspec.json.encode(fingerprints).decode()
        return set(self._db.execute(_FIND_SAVED, {"fingerprints": as_json}))

    def _insert(self, fresh: list[tuple[int, Entry]], after: int) -> None:
        done = 0
        while done < len(fresh):
            rows = next(size for size in _INSERTS if size <= len(fresh) - done)
            segment = (after + done) // _SEGMENT_ROWS
            values: list[object] = []
            # sqlite3 binds int and bytearray directly, but looks for an adapter for bool and bytes.
            for key, e in fresh[done : done + rows]:
                values += (segment, key, e.time_us, e.tenant_id, e.destination_id, e.event_id,
                           e.attempt_id, int(e.failed), bytearray(e.event),
                           bytearray(e.attempt))  # fmt: skip
            if self._db.execute(_INSERTS[rows], values).rowcount < rows:
                raise EntryError(SKIPPED)
            done += rows
