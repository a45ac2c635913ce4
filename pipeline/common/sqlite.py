"""A SQLite file with a versioned schema, for the log store and the disk buffers."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pipeline.common.files import inode_of, is_still
from pipeline.common.migrations import Schema
from pipeline.errors import EntryError, NeedsPersonError, OutageError

_OLDEST = (3, 32)  # the first to take 32,766 values in a statement
_BUSY_TIMEOUT = 2.0
_PATIENT_TIMEOUT = 30.0
_WRITING = (
    "journal_mode = WAL",
    "synchronous = FULL",  # With NORMAL, a commit may be lost when the power fails.
    "secure_delete = ON",
)
_QUICK_TO_VACUUM = 64 * 2**20
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ACCESS = "let logmq's user write to it and to its folder"
_REMEDIES = {
    sqlite3.SQLITE_FULL: "free some of its disk",
    sqlite3.SQLITE_IOERR: "its disk is full or failing; free or mend it",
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
def classified(what: str) -> Iterator[None]:
    """Gives SQLite's failures their kinds. Misuse of the module has no code, and stays a bug."""
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.DataError) as error:
        raise EntryError(str(error)) from None
    except sqlite3.Error as error:
        if not (code := getattr(error, "sqlite_errorcode", 0) & 0xFF):
            raise
        cause = f"{what}: {error}"
        if code in _DAMAGE:
            raise DamagedError(cause) from None
        if code in _REMEDIES:
            raise NeedsPersonError(cause, _REMEDIES[code]) from None
        raise OutageError(cause) from None


class SqliteFile:
    """Every commit is synced. Unless `writable`, the file must exist and is only read.

    `pragmas` run before the schema is made, and `when_new` only in a file that is empty.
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
        if sqlite3.sqlite_version_info < _OLDEST:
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
        own = _WRITING if writable else ("query_only = ON",)
        try:
            schema.version_of(self)
            is_new = not self.value("PRAGMA page_count")
            for pragma in (*(when_new if is_new else ()), *pragmas, *own):
                self.execute(f"PRAGMA {pragma}")
            if writable:
                schema.migrate(self)
            self._inodes = self._find_inodes()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.is_closed = True
        self._db.close()

    def close_after(self, seconds: float) -> None:
        """Until then it keeps its locks, and must not be used."""
        self.is_closed = True
        timer = threading.Timer(seconds, self._db.close)
        timer.daemon = True
        timer.start()

    def is_in_place(self) -> bool:
        """False once its files are removed or replaced. SQLite would go on writing to them."""
        return self._inodes[0] is not None and self._find_inodes() == self._inodes

    def is_removed(self) -> bool:
        """Whether that is so of the file itself, and not only of its log."""
        return not is_still(self._path, self._inodes[0])

    def empty_log(self) -> None:
        """Moves what the write-ahead log holds into the file, so that the file alone is whole."""
        with contextlib.suppress(sqlite3.Error):  # Then the log keeps it.
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def empty_log_at_once(self) -> bool:
        """Returns False if it would have to wait for another connection."""
        return self._at_once("PRAGMA wal_checkpoint(TRUNCATE)") == 0

    def remove_log(self) -> bool:
        """Empties it and goes on without one. Returns False if another has the file open."""
        return self._at_once("PRAGMA journal_mode = DELETE") == "delete"

    def bytes_free(self) -> int:
        return int(self.value("PRAGMA freelist_count") * self.value("PRAGMA page_size"))

    def bytes_in_use(self) -> int:
        size = int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))
        return size - self.bytes_free()

    def can_shrink(self) -> bool:
        """Whether it can give free pages back without being rewritten."""
        return bool(self.value("PRAGMA auto_vacuum"))

    def vacuum(self) -> None:
        """Rewrites it, as a file that can shrink. Nothing else can write meanwhile."""
        self.execute("PRAGMA auto_vacuum = INCREMENTAL")
        self.execute("VACUUM")

    def scrub(self, *, at_any_size: bool) -> str | None:
        """Returns what it had to leave, in words.

        A delete zeroes its row, but not the copies that moving it between pages has left. Only
        VACUUM clears those, and nothing else can write meanwhile.
        """
        self.be_patient()
        if is_whole := at_any_size or self.bytes_in_use() <= _QUICK_TO_VACUUM:
            self.vacuum()
        # This one fails at once if the service is making a checkpoint of its own.
        give_up_at = time.monotonic() + _PATIENT_TIMEOUT
        while self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            if time.monotonic() > give_up_at:
                return f"old pages in {self.name}-wal, which a reader holds; run this again"
            time.sleep(0.02)
        remedy = "--vacuum rewrites it, and holds its writer up meanwhile"
        return None if is_whole else f"stray copies in unused parts of {self.name}; {remedy}"

    def be_patient(self) -> None:
        """For a command that waits its turn beside the service."""
        self.execute(f"PRAGMA busy_timeout = {_PATIENT_TIMEOUT * 1000:.0f}")

    def define(self, *functions: Callable[[bytes], str]) -> None:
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

    def _at_once(self, pragma: str) -> object:
        """Its value, or None if the file is locked."""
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
