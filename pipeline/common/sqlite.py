"""A SQLite file with a versioned schema, for the log store and the disk buffers."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pipeline.common.files import has_inode, inode_of
from pipeline.common.migrations import Schema
from pipeline.errors import EntryError, NeedsPersonError, OutageError

# This is the first version that allows 32,766 parameters in a statement.
_MIN_SQLITE_VERSION = (3, 32)
_BUSY_TIMEOUT = 2.0
_LONG_BUSY_TIMEOUT = 30.0
_WRITER_PRAGMAS = (
    "synchronous = FULL",  # With NORMAL, a commit may be lost when the power fails.
    "secure_delete = ON",
)
_QUICK_VACUUM_BYTES = 64 * 2**20
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ACCESS = "let logmq's user write to the file and to its folder"
_REMEDIES = {
    sqlite3.SQLITE_FULL: "free some space on its disk",
    sqlite3.SQLITE_IOERR: "its disk is full or failing; free some space, or repair the disk",
    sqlite3.SQLITE_READONLY: _NO_ACCESS,
    sqlite3.SQLITE_CANTOPEN: _NO_ACCESS,
    sqlite3.SQLITE_PERM: _NO_ACCESS,
    sqlite3.SQLITE_ERROR: "undo the change to its tables",
}


class DamagedError(NeedsPersonError):
    def __init__(self, cause: str) -> None:
        super().__init__(cause, "restore it from a backup or move it away; see the runbook")
        self.cause = cause


@contextlib.contextmanager
def translated_errors(what: str) -> Iterator[None]:
    """Translates SQLite's errors into logmq's. `what` names the file in the message.

    An error without a SQLite code comes from misuse of the sqlite3 module. That is a bug, so it is
    raised unchanged.
    """
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.DataError) as error:
        raise EntryError(str(error)) from None
    except sqlite3.Error as error:
        if not (code := getattr(error, "sqlite_errorcode", 0) & 0xFF):
            raise
        cause = f"{what}: {error}"
        if code in _DAMAGE_CODES:
            raise DamagedError(cause) from None
        if code in _REMEDIES:
            raise NeedsPersonError(cause, _REMEDIES[code]) from None
        raise OutageError(cause) from None


class SqliteFile:
    """A connection on which every commit is synced.

    Unless `writable` is set, the file must exist and is only read. `pragmas` run before the schema
    is migrated. The pragmas in `when_new` run first, and only if the file is empty.
    """

    def __init__(
        self,
        path: Path,
        schema: Schema,
        *,
        writable: bool,
        pragmas: Sequence[str] = (),
        when_new: Sequence[str] = (),
    ) -> None:
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
            cause = f"this Python has SQLite {sqlite3.sqlite_version}"
            raise NeedsPersonError(cause, "logmq needs 3.32 or later")
        self.name = str(path)
        self._path = path
        self.is_closed = False
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'rw'}"
        self._db = sqlite3.connect(
            uri, uri=True, isolation_level=None, timeout=_BUSY_TIMEOUT, check_same_thread=False
        )
        self.execute = self._db.execute
        self.execute_many = self._db.executemany
        self.execute_script = self._db.executescript
        mode_pragmas = _WRITER_PRAGMAS if writable else ("query_only = ON",)
        try:
            schema.version_of(self)
            is_new = not self.value("PRAGMA page_count")
            for pragma in (*(when_new if is_new else ()), *pragmas, *mode_pragmas):
                self.execute(f"PRAGMA {pragma}")
            if writable:
                self._enter_wal_mode()
                schema.migrate(self)
            self._inodes = self._find_inodes()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.is_closed = True
        self._db.close()

    def close_after(self, seconds: float) -> None:
        """Closes the connection after a delay. It keeps its locks, but must not be used again."""
        self.is_closed = True
        timer = threading.Timer(seconds, self._db.close)
        timer.daemon = True
        timer.start()

    def is_in_place(self) -> bool:
        """Returns False once the file, its -wal or its -shm has been removed or replaced.

        SQLite does not notice that, and would go on writing to the old files.
        """
        return self._inodes[0] is not None and self._find_inodes() == self._inodes

    def is_removed(self) -> bool:
        """Returns whether the database file itself has been removed or replaced."""
        return not has_inode(self._path, self._inodes[0])

    def checkpoint(self) -> None:
        """Checkpoints the write-ahead log, so that the database file is complete by itself."""
        with contextlib.suppress(sqlite3.Error):  # After a failure, the data is safe in the log.
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def checkpoint_at_once(self) -> bool:
        """Works like `checkpoint`, but returns False rather than wait for another connection."""
        return self._pragma_without_waiting("PRAGMA wal_checkpoint(TRUNCATE)") == 0

    def leave_wal_mode(self) -> bool:
        """Checkpoints and leaves WAL mode. Returns False if another connection is open."""
        return self._pragma_without_waiting("PRAGMA journal_mode = DELETE") == "delete"

    def bytes_free(self) -> int:
        return int(self.value("PRAGMA freelist_count") * self.value("PRAGMA page_size"))

    def bytes_in_use(self) -> int:
        size = int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))
        return size - self.bytes_free()

    def can_shrink(self) -> bool:
        """Returns whether free pages can be returned to the file system without a VACUUM."""
        return bool(self.value("PRAGMA auto_vacuum"))

    def vacuum(self) -> None:
        """Rewrites the file so that it can shrink from now on. This blocks all other writers."""
        self.execute("PRAGMA auto_vacuum = INCREMENTAL")
        self.execute("VACUUM")

    def scrub(self, *, at_any_size: bool) -> str | None:
        """Removes the traces of deleted rows. Returns a description of any that remain, or None.

        A delete zeroes its row, but not the stale copies that SQLite left when it moved the row
        between pages. Only VACUUM clears those, and it blocks all other writers. So a large file is
        vacuumed only with `at_any_size`.
        """
        self.use_long_busy_timeout()
        should_vacuum = at_any_size or self.bytes_in_use() <= _QUICK_VACUUM_BYTES
        if should_vacuum:
            self.vacuum()
        # A checkpoint ignores the busy timeout if the service is making a checkpoint too, so it is
        # retried here.
        give_up_at = time.monotonic() + _LONG_BUSY_TIMEOUT
        while self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            if time.monotonic() > give_up_at:
                return f"old pages in {self.name}-wal, which a reader holds; run this again"
            time.sleep(0.02)
        remedy = "--vacuum rewrites the file, and blocks writes to it meanwhile"
        return None if should_vacuum else f"stray copies in unused parts of {self.name}; {remedy}"

    def use_long_busy_timeout(self) -> None:
        """Waits longer for locks from now on. This suits a command that runs beside the service."""
        self.execute(f"PRAGMA busy_timeout = {_LONG_BUSY_TIMEOUT * 1000:.0f}")

    def define(self, *functions: Callable[[bytes], str]) -> None:
        """Makes each function callable from SQL, under its Python name."""
        for function in functions:
            self._db.create_function(function.__name__, 1, function, deterministic=True)

    def interrupt_when(self, is_late: Callable[[], bool]) -> None:
        self._db.set_progress_handler(is_late, 100_000)

    def copy_to(self, path: Path) -> None:
        with contextlib.closing(sqlite3.connect(path)) as target:
            self._db.backup(target)

    def value(self, select: str) -> Any:
        return self.execute(select).fetchone()[0]

    @contextlib.contextmanager
    def transaction(self, *, commit: bool = True, lock: bool = True) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE" if lock else "BEGIN")
        with self._db:
            yield
            if not commit:
                self._db.rollback()

    migrating = transaction

    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def apply(self, step: str, version: int) -> None:
        for statement in step.split(";\n"):  # executescript would end the transaction.
            self.execute(statement)
        self.execute(f"PRAGMA user_version = {version}")

    def _enter_wal_mode(self) -> None:
        # SQLite does not wait for this lock, which another process that opens a new file may hold.
        give_up_at = time.monotonic() + _BUSY_TIMEOUT
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not is_busy or time.monotonic() > give_up_at:
                    raise
            time.sleep(0.005)

    def _pragma_without_waiting(self, pragma: str) -> object:
        """Runs a pragma with no busy timeout. Returns its value, or None if the file is locked."""
        usual = self.value("PRAGMA busy_timeout")
        self.execute("PRAGMA busy_timeout = 0")
        try:
            return self.value(pragma)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return None
        finally:
            self.execute(f"PRAGMA busy_timeout = {usual}")

    def _find_inodes(self) -> list[int | None]:
        path = self._path.resolve()
        return [inode_of(Path(f"{path}{end}")) for end in ("", "-wal", "-shm")]
