"""Rewrites a file that cannot shrink, while saving goes on.

SQLite can give pages back only in a file that was made for it, and VACUUM would hold the writer up
for as long as it runs. So the rows are copied to a new file between saves, which then takes the
old one's place.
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
_NOT_ALONE = "another program writes to it"
_SWAP_PATIENCE = 30.0
# Whoever opened the old file just before the swap must find it locked until they give up.
_OLD_FILE_LOCKED_FOR = 35.0


class Rebuild:
    """The copy always holds the old file's first rows, so its last id says how far it has got."""

    def __init__(self, old: SqliteFile, path: Path) -> None:
        """Raises LogmqError, as its methods do, if it cannot be done now."""
        self._old = old
        self._path = path.resolve()
        if shutil.disk_usage(self._path).free < (needed := old.bytes_in_use() * 3 // 2):
            raise LogmqError(f"rewriting it needs {needed / 2**20:,.0f} MiB of free disk")
        self._version = old.value("PRAGMA data_version")
        self._last_seen = last_id(old)
        self._give_up_at: float | None = None
        self._copy_path = Path(f"{self._path}-rebuild-{secrets.token_hex(4)}")
        self._copy_path.touch(0o600)
        self._copy = open_for_writing(self._copy_path)

    def step(self) -> bool:
        """Returns whether another is due at once. The last step closes the old connection."""
        self._require_unchanged()
        if not self._catch_up():
            return True
        # The log goes by the file's name, so the old one's must be gone before the new one's comes.
        if self._old.remove_log():
            self._swap()
        else:
            self._give_up_at = self._give_up_at or time.monotonic() + _SWAP_PATIENCE
            if time.monotonic() > self._give_up_at:
                raise LogmqError("another program keeps it open")
        return False

    def delete(self, ids: str) -> None:
        self._copy.execute(DELETE_BY_IDS, (ids,))

    def close(self) -> None:
        self._copy.close()

    def _catch_up(self) -> bool:
        """Copies more than was saved since the last step. Returns whether it has every row."""
        copy = self._copy
        first = last_id(self._copy)
        last = last_id(self._old)
        owed = last - self._last_seen
        self._last_seen = last
        reached = first
        until = time.monotonic() + _STEP_SECONDS
        copy.execute("ATTACH ? AS old", (f"{self._path.as_uri()}?mode=ro",))
        with copy.transaction(lock=False):
            while (owed > 0 or time.monotonic() < until) and (
                added := copy.execute(_COPY, (reached,)).rowcount
            ):
                owed = owed - added
                reached = last_id(copy)
            index_attempts(copy, first, reached)
        copy.execute("DETACH old")
        return reached == last

    def _swap(self) -> None:
        try:
            self._old.execute("BEGIN EXCLUSIVE")
            # Removing the log changes data_version. A save that slipped in since the last step
            # shows in the newest row, and an erasure removes the copy.
            newest = [db.execute(_NEWEST).fetchall() for db in (self._old, self._copy)]
            if newest[0] != newest[1] or not self._copy.remove_log():
                raise LogmqError(_NOT_ALONE)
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
        self._old.close_after(_OLD_FILE_LOCKED_FOR)

    def _require_unchanged(self) -> None:
        if self._old.value("PRAGMA data_version") != self._version or self._old.is_removed():
            raise LogmqError(_NOT_ALONE)
        if set(self._old.execute(_OBJECTS)) != set(self._copy.execute(_OBJECTS)):
            raise LogmqError("it has tables, indexes or triggers that are not logmq's")


def remove_copies(path: Path) -> None:
    """Those of a rebuild that was killed, or that hold rows which have been erased since."""
    path = path.resolve()
    for copy in path.parent.glob(f"{glob.escape(path.name)}-rebuild-*"):
        with contextlib.suppress(OSError):
            copy.unlink()
