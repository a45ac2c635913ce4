"""A sink's disk buffer: a queue of events in a SQLite file named after the sink."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote

from msgspec.structs import astuple

from pipeline.alerts.verdict import WIDESPREAD_BITS
from pipeline.common.migrations import Schema
from pipeline.common.sqlite import DamagedError, SqliteFile, translated_errors
from pipeline.errors import NeedsPersonError
from pipeline.events.envelope import ATTEMPT
from pipeline.flow import NEVER
from pipeline.flow.retry_window import Wanted
from pipeline.flow.work import Event, destination_of
from pipeline.sinks.buffer import in_memory
from pipeline.sinks.buffer.pages import read_rows
from pipeline.sinks.buffer.requests import TakenRows
from pipeline.sinks.buffer.rows import BLOCKED, COLUMNS, READY, SPENT, URGENT, Stored

T = TypeVar("T")

SUFFIX = ".sqlite"
_PAGES_PER_DELETION = 20
_SCHEMA = Schema(__package__)
_PRAGMAS = ("auto_vacuum = INCREMENTAL", f"journal_size_limit = {8 * 2**20}", "temp_store = MEMORY")
_UPDATE = """
    UPDATE events SET due = ?, tries = ?, reply = coalesce(nullif(?, ''), reply) WHERE id = ?
"""
_END_BACKOFFS = f"""
    UPDATE events SET due = CASE kind WHEN {ATTEMPT} THEN {READY} ELSE {URGENT} END
    WHERE id IN (SELECT id FROM events WHERE due > {BLOCKED} AND due <= ? LIMIT 2000)
"""
_UNBLOCK = f"UPDATE events SET due = {URGENT} WHERE due = {BLOCKED}"
_LEAST_TRIED = "SELECT id, tries FROM events WHERE due = ?1 ORDER BY tries, id LIMIT ?2"
_NEWEST_LEAST_TRIED = """
    SELECT id, tries FROM events
    WHERE due = ?1 AND tries = (SELECT min(tries) FROM events WHERE due = ?1)
    ORDER BY id DESC LIMIT ?2
"""


def buffer_path(folder: Path, sink: str) -> Path:
    return folder / f"{quote(sink, safe='')}{SUFFIX}"


def sink_of(path: Path) -> str:
    return unquote(path.name.rpartition(SUFFIX)[0])


def export(path: Path) -> Iterator[Stored]:
    """Yields the rows, oldest first. Past any damage, it yields what it can read, in no order."""
    last = 0
    try:
        with contextlib.closing(DiskBuffer(path, create=False)) as buffer:
            while page := buffer.after(last):
                yield from page
                last = page[-1].id or 0
    except DamagedError:
        yield from (row for row in read_rows(path) if (row.id or 0) > last)


class DiskBuffer:
    """One buffer's file. Each method raises OutageError if the disk or the file is at fault."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        # This is set while the disk is full, and the queue is kept in memory.
        self.outage: NeedsPersonError | None = None
        # `take` has returned these rows, and their sends are not yet recorded.
        self._taken: set[int] = set()
        with self._errors():
            pragmas = _PRAGMAS if create else ()
            self._db = SqliteFile(path, _SCHEMA, writable=create, pragmas=pragmas)
            # The timeout is short, since other sinks wait while this one waits for a lock.
            self._db.execute("PRAGMA busy_timeout = 100")
        self.is_in_place = self._db.is_in_place
        self.is_removed = self._db.is_removed
        self.checkpoint = self._db.checkpoint
        self.close = self._db.close

    def copy_to(self, path: Path) -> None:
        with self._errors():
            self._db.copy_to(path)

    def scrub(self, *, at_any_size: bool) -> str | None:
        with self._errors():
            return self._db.scrub(at_any_size=at_any_size)

    def count(self, *, spent: bool = False) -> int:
        return self._number(f"SELECT count(*) FROM events WHERE due {'<' if spent else '>='} 0")

    def count_unwritten(self) -> int:
        with self._errors():
            return in_memory.count_unwritten(self._db) if self.outage else 0

    def used_bytes(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._number("PRAGMA page_size")

    def add(self, rows: Sequence[Stored]) -> None:
        """Adds the rows in one synced commit."""
        if self.outage:
            raise self.outage.with_traceback(None)
        self._write(rows, ())

    def remove(self, ids: Sequence[int]) -> None:
        self._write((), ids)

    def record(self, rows: Sequence[Stored], delivered: Sequence[int]) -> int:
        """Updates the rows that failed, deletes the delivered, and returns how many it deleted.

        If the disk is full, the changes are kept in memory until `catch_up` writes them.
        """
        removed = self._even_if_full(lambda: self._write(rows, delivered))
        self._taken.difference_update(delivered, [row.id for row in rows])
        return removed

    def catch_up(self) -> None:
        """Writes some of the changes that were kept in memory. The last of them ends `outage`."""
        with self._errors():
            if in_memory.write_some(self._db):
                self.outage = None

    def take(self, wanted: Wanted, unix_time: float) -> TakenRows:
        """Returns rows that are due. A row is not returned again until its send is recorded."""
        if self._next_backoff_end() <= unix_time:
            self._even_if_full(lambda: self._end_backoffs(unix_time))
        taken = TakenRows({}, max(0, self._next_backoff_end() - unix_time))
        self.take_more(taken, self._due_ids(wanted), wanted)
        return taken

    def take_more(self, taken: TakenRows, row_ids: Sequence[int], wanted: Wanted) -> list[int]:
        """Adds these rows to `taken` until that has all that is wanted. Returns those added."""
        size = sum(len(row.body) for row in taken.rows.values())
        added = []
        for row_id in row_ids:
            if len(taken.rows) >= wanted.count or size >= wanted.bytes:
                break
            if row_id in self._taken:
                continue
            if not (found := self._select("id = ?", (row_id,))):
                raise DamagedError(f"the buffer {self.path}: its index names a row that is gone")
            taken.rows[row_id] = found[0]
            size += len(found[0].body)
            added.append(row_id)
        if len(taken.rows) >= wanted.count or size >= wanted.bytes:
            taken.next_due_in = 0
        self._taken.update(added)
        return added

    def delete_matching(
        self, test: Callable[[Event], bool], after: int
    ) -> tuple[list[Stored], int | None]:
        """Deletes the rows whose events pass the test, among the next thousand after an id.

        Returns the deleted rows and the id to continue after, which is None at the end.
        """
        found = []
        last: int | None = after
        for _ in range(_PAGES_PER_DELETION):
            page = self.after(last or 0)
            found += [row for row in page if test(row.event(""))]
            last = page[-1].id if page else None
            if last is None:
                break
        if found:
            self.record([], [row.id for row in found if row.id])
        return found, last

    def alerts_after(self, row_id: int) -> tuple[dict[int, str], int]:
        """Returns the destination of each alert after a row, by row id, and the last row's id.

        The alerts are in order, and those that are out of tries are left out.
        """
        source = in_memory.WHOLE_ROWS if self.outage else "events"
        # A unary + keeps SQLite from using that column's index. The first call searches by `due`,
        # which skips the other events. Later calls search by id, which reads only the new rows.
        test = f"id > ? AND +due > {READY}" if row_id else f"+id > ? AND due > {READY}"
        with self._errors():
            select = f"SELECT id, subject, kind FROM {source} WHERE {test} AND kind != {ATTEMPT}"
            found = sorted(self._db.execute(select, (row_id,)))
            last = self._db.value("SELECT max(id) FROM events") or row_id
        # The alerts of a widespread failure wait only for each other.
        names = {
            id_: "widespread" if kind & WIDESPREAD_BITS else destination_of(subject)
            for id_, subject, kind in found
        }
        return names, max(last, row_id)

    def unblock(self, ids: Sequence[int] | None = None) -> None:
        """Makes these blocked alerts ready to send, or all of them if `ids` is None."""

        def write() -> None:
            with self._errors(), self._db.transaction(lock=not self.outage):
                if ids is None:
                    self._db.execute(_UNBLOCK)
                else:
                    self._db.execute_many(f"{_UNBLOCK} AND id = ?", [(id_,) for id_ in ids])

        if self._number(f"SELECT EXISTS (SELECT * FROM events WHERE due = {BLOCKED})"):
            self._even_if_full(write)

    def spent(self, limit: int) -> list[Stored]:
        return self._select("due = ? LIMIT ?", (SPENT, limit))

    def with_key(self, key: str) -> list[Stored]:
        return self._select("key = ?", (key,))

    def after(self, row_id: int) -> list[Stored]:
        return self._select("id > ? ORDER BY id LIMIT 50", (row_id,))

    def shrink(self) -> bool:
        """Returns some free pages to the file system, and returns whether more are left."""
        with self._errors():
            self._db.execute_script("PRAGMA incremental_vacuum(2000)")
        if self._number("PRAGMA freelist_count"):
            return True
        self.checkpoint()
        return False

    def _due_ids(self, wanted: Wanted) -> list[int]:
        select = _NEWEST_LEAST_TRIED if wanted.is_probe else _LEAST_TRIED
        max_count = wanted.count + len(self._taken)
        with self._errors():
            urgent = self._db.execute(select, (URGENT, max_count)).fetchall()
            usual = (
                []
                if wanted.only_alerts
                else self._db.execute(select, (READY, max_count)).fetchall()
            )
        rows = sorted(usual + urgent, key=lambda row: row[1]) if wanted.is_probe else urgent + usual
        return [row_id for row_id, _ in rows if row_id not in self._taken]

    def _even_if_full(self, write: Callable[[], T]) -> T:
        """Runs the write. If the disk is full, moves the queue to memory and runs it there."""
        try:
            return write()
        except NeedsPersonError as error:
            if self.outage or isinstance(error, DamagedError):
                raise
            with self._errors():
                in_memory.begin(self._db)
            self.outage = error
            return write()

    def _write(self, rows: Sequence[Stored], remove: Sequence[int]) -> int:
        new = [astuple(row) for row in rows if row.id is None]
        changed = [(row.due, row.tries, row.reply, row.id) for row in rows if row.id is not None]
        with self._errors(), self._db.transaction(lock=not self.outage):
            delete = "DELETE FROM events WHERE id = ?"
            removed = self._db.execute_many(delete, [(row,) for row in remove]).rowcount
            self._db.execute_many("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", new)
            self._db.execute_many(_UPDATE, changed)
        return removed

    def _end_backoffs(self, now: float) -> None:
        with self._errors():
            self._db.execute(_END_BACKOFFS, (now,))

    def _next_backoff_end(self) -> float:
        with self._errors():
            return float(
                self._db.value(f"SELECT min(due) FROM events WHERE due > {BLOCKED}") or NEVER
            )

    def _select(self, where: str, values: Sequence[object]) -> list[Stored]:
        source = in_memory.WHOLE_ROWS if self.outage else "events"
        with self._errors():
            found = self._db.execute(f"SELECT {COLUMNS} FROM {source} WHERE {where}", values)
            rows = [Stored(*row) for row in found]
        if not all(row.is_whole for row in rows):
            raise DamagedError(f"the buffer {self.path}: part of an event is zeros")
        return rows

    def _number(self, select: str) -> int:
        with self._errors():
            return int(self._db.value(select))

    def _errors(self) -> contextlib.AbstractContextManager[None]:
        return translated_errors(f"the buffer {self.path}")
