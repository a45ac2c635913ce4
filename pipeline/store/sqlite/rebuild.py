"""Rewrites a file that cannot shrink, while saving goes on.

SQLite can release free pages only in a file that was created with auto_vacuum, and VACUUM would
block the writer for as long as it runs. So the rows are copied to a new file between saves, and the
new file then replaces the old file.
"""

import contextlib
import glob
import os
import secrets
import shutil
import time
from pathlib import Path

from pipeline.common.files import sync_folder
from pipeline.common.sqlite import SqliteFile
from pipeline.errors import LogmqError
from pipeline.store.sqlite.table import DELETE_BY_IDS, index_attempts, last_id, open_for_writing

_STEP_SECONDS = 0.02
_COPY = "INSERT INTO main.entries SELECT * FROM old.entries WHERE id > ? ORDER BY id LIMIT 32"
_OBJECTS = "SELECT type, name FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
_NEWEST = "SELECT id, fingerprint FROM entries ORDER BY id DESC LIMIT 1"
_OTHER_WRITER = "another program writes to it"
_SWAP_TIMEOUT = 30.0
# A program that opened the old file just before the swap must find it locked until it times out.
_OLD_FILE_LOCK_SECONDS = 35.0


class Rebuild:
    """A copy in progress. Rows are copied in the order of ids, so the last id shows the progress.

    The constructor and the methods raise LogmqError if the file cannot be rebuilt now.
    """

    def __init__(self, old: SqliteFile, path: Path) -> None:
        self._old = old
        self._path = path.resolve()
        needed = old.bytes_in_use() * 3 // 2
        if shutil.disk_usage(self._path).free < needed:
            raise LogmqError(f"rewriting it needs {needed / 2**20:,.0f} MiB of free disk")
        self._version = old.value("PRAGMA data_version")
        self._last_seen = last_id(old)
        self._give_up_at: float | None = None
        self._copy_path = Path(f"{self._path}-rebuild-{secrets.token_hex(4)}")
        self._copy_path.touch(0o600)
        self._copy = open_for_writing(self._copy_path)

    def step(self) -> bool:
        """Takes one step, and returns whether another is due at once.

        The last step closes the old connection.
        """
        self._require_unchanged()
        if not self._catch_up():
            return True
        # SQLite finds a write-ahead log by the file's name. The old file's log must be gone before
        # the swap, or SQLite would apply it to the new file.
        if self._old.leave_wal_mode():
            self._swap()
        else:
            self._give_up_at = self._give_up_at or time.monotonic() + _SWAP_TIMEOUT
            if time.monotonic() > self._give_up_at:
                raise LogmqError("another program keeps it open")
        return False

    def delete(self, ids: str) -> None:
        """Deletes rows from the copy too. `ids` is a JSON array."""
        self._copy.execute(DELETE_BY_IDS, (ids,))

    def close(self) -> None:
        self._copy.close()

    def _catch_up(self) -> bool:
        """Copies rows, and returns whether the copy now has all of them.

        Each step copies at least as many rows as were saved since the last step, so the copy
        catches up under any load.
        """
        copy = self._copy
        first = last_id(self._copy)
        last = last_id(self._old)
        min_rows_left = last - self._last_seen
        self._last_seen = last
        reached = first
        until = time.monotonic() + _STEP_SECONDS
        copy.execute("ATTACH ? AS old", (f"{self._path.as_uri()}?mode=ro",))
        with copy.transaction(lock=False):
            while min_rows_left > 0 or time.monotonic() < until:
                added = copy.execute(_COPY, (reached,)).rowcount
                if not added:
                    break
                min_rows_left -= added
                reached = last_id(copy)
            index_attempts(copy, first, reached)
        copy.execute("DETACH old")
        return reached == last

    def _swap(self) -> None:
        try:
            self._old.execute("BEGIN EXCLUSIVE")
            # Removing the log changes data_version, so that no longer reveals another writer. But a
            # save since the last step would show in the newest row, and an erasure would have
            # removed the copy.
            newest = [db.execute(_NEWEST).fetchall() for db in (self._old, self._copy)]
            if newest[0] != newest[1] or not self._copy.leave_wal_mode():
                raise LogmqError(_OTHER_WRITER)
            self._copy.close()
            found = self._path.stat()
            self._copy_path.chmod(found.st_mode)
            with contextlib.suppress(PermissionError):
                os.chown(self._copy_path, found.st_uid, found.st_gid)
            self._copy_path.replace(self._path)
            sync_folder(self._path.parent)
        except BaseException:
            self._old.close()
            raise
        self._old.close_after(_OLD_FILE_LOCK_SECONDS)

    def _require_unchanged(self) -> None:
        if self._old.value("PRAGMA data_version") != self._version or self._old.is_removed():
            raise LogmqError(_OTHER_WRITER)
        if set(self._old.execute(_OBJECTS)) != set(self._copy.execute(_OBJECTS)):
            raise LogmqError("it has tables, indexes or triggers that are not logmq's")


def remove_copies(path: Path) -> None:
    """Deletes the copies that rebuilds have left, which may hold rows that were erased since."""
    path = path.resolve()
    for copy in path.parent.glob(f"{glob.escape(path.name)}-rebuild-*"):
        with contextlib.suppress(OSError):
            copy.unlink()
