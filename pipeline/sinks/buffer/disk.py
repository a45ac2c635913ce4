"""A sink's disk buffer: a queue of events in a SQLite file named after the sink."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec import Struct

from pipeline.common.migrations import Schema
from pipeline.common.sqlite import SqliteFile, classified
from pipeline.flow import NEVER
from pipeline.flow.parked import Taken, Wanted
from pipeline.flow.work import Event, EventRef, Ticket

READY, SPENT = 0, -1
SUFFIX = ".sqlite"
_NO_TICKET = Ticket("")  # A buffered event's entry is acked already.
_SCHEMA = Schema(__package__)
_PRAGMAS = ("auto_vacuum = INCREMENTAL", f"journal_size_limit = {8 * 2**20}")
_COLUMNS = "id, due, tries, reply, key, kind, subject, event_id, body"
_END_BACKOFFS = """
    UPDATE events SET due = 0
    WHERE id IN (SELECT id FROM events WHERE due > 0 AND due <= ? LIMIT 2000)
"""
_LEAST_TRIED = "SELECT id FROM events WHERE due = 0 ORDER BY tries, id LIMIT ?"
_NEWEST_LEAST_TRIED = """
    SELECT id FROM events WHERE due = 0 AND tries = (SELECT min(tries) FROM events WHERE due = 0)
    ORDER BY id DESC LIMIT ?
"""


class Stored(Struct, gc=False):
    id: int | None  # None until it is written
    due: float
    tries: int
    reply: str
    key: str
    kind: int
    subject: str
    event_id: str
    body: bytes

    @classmethod
    def of(cls, event: Event) -> "Stored":
        ref = event.ref
        return cls(None, READY, ref.tries, "", ref.key, ref.kind, ref.subject,
                   event.id, event.body)  # fmt: skip

    def event(self, sink: str) -> Event:
        ref = EventRef(_NO_TICKET, self.key, 1, sink, self.kind, self.tries, self.subject)
        size = len(self.body) + 1
        return Event(ref, self.event_id, self.body, size, size)


def buffer_path(folder: Path, sink: str) -> Path:
    return folder / f"{quote(sink, safe='')}{SUFFIX}"


def sink_of(path: Path) -> str:
    return unquote(path.name.rpartition(SUFFIX)[0])


def set_aside(path: Path, stamp: str) -> Path:
    """Renames a damaged buffer and its log, so that a new one can take its place."""
    target = path.with_name(f"{path.name}.damaged-{stamp}")
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{target}{suffix}")
    return target


class DiskBuffer:
    """Each method raises OutageError if the disk is full or failing, or the file is damaged."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self._taken: set[int] = set()  # until each is written or removed
        with self._errors():
            pragmas = _PRAGMAS if create else ()
            self._db = SqliteFile(path, _SCHEMA, writable=create, pragmas=pragmas)
            self._db.execute("PRAGMA busy_timeout = 100")  # Other sinks wait while this does.

    def close(self) -> None:
        self._db.close()

    def count(self, *, spent: bool = False) -> int:
        return self._number(f"SELECT count(*) FROM events WHERE due {'<' if spent else '>='} 0")

    def used_bytes(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._number("PRAGMA page_size")

    def write(self, rows: Sequence[Stored], remove: Sequence[int] = ()) -> None:
        """Adds or updates `rows` and removes others, in one synced commit."""
        new = [
            (e.due, e.tries, e.reply, e.key, e.kind, e.subject, e.event_id, e.body)
            for e in rows
            if e.id is None
        ]
        changed = [(e.due, e.tries, e.reply, e.id) for e in rows if e.id is not None]
        with self._errors(), self._db.transaction():
            self._db.execute_many("DELETE FROM events WHERE id = ?", [(row,) for row in remove])
            self._db.execute_many("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", new)
            self._db.execute_many(
                "UPDATE events SET due = ?, tries = ?, reply = coalesce(nullif(?, ''), reply) "
                "WHERE id = ?",
                changed,
            )
        self._taken.difference_update(remove, [row.id for row in rows])

    def take(self, wanted: Wanted) -> Taken[int, Stored]:
        """As ParkedQueue says. The keys are the rows' ids."""
        now = time.time()
        with self._errors():
            if self._backoff_ends() <= now:
                self._db.execute(_END_BACKOFFS, (now,))
            select = _NEWEST_LEAST_TRIED if wanted.probe else _LEAST_TRIED
            due = self._db.execute(select, (wanted.count + len(self._taken),)).fetchall()
            taken = Taken[int, Stored]({}, {}, max(0, self._backoff_ends() - now))
        size = 0
        for row_id in [row_id for (row_id,) in due if row_id not in self._taken]:
            (row,) = self._select("id = ?", (row_id,))
            taken.items[row_id], taken.sizes[row_id] = row, len(row.body)
            size += len(row.body)
            if len(taken.items) == wanted.count or size >= wanted.bytes:
                taken.next_due_in = 0
                break
        self._taken.update(taken.items)
        return taken

    def spent(self, limit: int) -> list[Stored]:
        return self._select("due = ? LIMIT ?", (SPENT, limit))

    def with_key(self, key: str) -> list[Stored]:
        return self._select("key = ?", (key,))

    def export(self) -> Iterator[Stored]:
        last = 0
        while page := self._select("id > ? ORDER BY id LIMIT 50", (last,)):
            yield from page
            last = page[-1].id or 0

    def give_space_back(self) -> bool:
        """One small step. Returns whether there is more to give."""
        with self._errors():
            self._db.execute_script("PRAGMA incremental_vacuum(2000)")
            if self._number("PRAGMA freelist_count"):
                return True
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return False

    def _backoff_ends(self) -> float:
        soonest = self._db.value("SELECT min(due) FROM events WHERE due > 0")
        return float(soonest or NEVER)

    def _select(self, where: str, values: Sequence[object]) -> list[Stored]:
        with self._errors():
            rows = self._db.execute(f"SELECT {_COLUMNS} FROM events WHERE {where}", values)
            return [Stored(*row) for row in rows]

    def _number(self, select: str) -> int:
        with self._errors():
            return int(self._db.value(select))

    def _errors(self) -> contextlib.AbstractContextManager[None]:
        return classified(f"the buffer {self.path}")
