"""Frees the disk space of deleted rows, in steps that keep no save waiting for long."""

import time
from pathlib import Path

from pipeline.common.sqlite import SqliteFile
from pipeline.errors import LogmqError
from pipeline.store.interface import Shrinking
from pipeline.store.sqlite.rebuild import Rebuild, remove_copies
from pipeline.store.sqlite.table import errors

# A file shrinks only when this share of it is free. New rows fill free pages, so a store that saves
# as much as it deletes never has to move a page.
_FREE_SHARE = 0.1
_MIN_FREE_BYTES = 2**18
# SQLite searches the free list for each page that it moves, so the list must stay short.
_MAX_FREE_BYTES = 64 * 2**20
_PAGES_PER_STEP = 256
_MAX_BYTES_TO_VACUUM = 16 * 2**20
_FIRST_BACKOFF = 10.0
_MAX_BACKOFF = 86400.0


class Shrinker:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_releasing = False
        self._needs_checkpoint = False
        self._has_begun = False
        self._rebuild: Rebuild | None = None
        self._obstacle = ""
        self._backoff = _FIRST_BACKOFF
        self._retry_at = 0.0

    def step(self, db: SqliteFile, *, is_deleting: bool) -> Shrinking:
        """Takes one step. `is_deleting` says that more rows are about to be deleted.

        The step that ends a rebuild closes `db`, and the caller must then open the file again.
        """
        if not self._has_begun:
            self._has_begun = True
            remove_copies(self._path)
        if db.can_shrink():
            self.drop_rebuild()
            return Shrinking(self.release_pages(db))
        if self._rebuild or (not is_deleting and db.bytes_free() > _shrink_threshold(db)):
            return Shrinking(self._rewrite(db), self._obstacle)
        return Shrinking(False)

    def release_pages(self, db: SqliteFile) -> bool:
        """Releases some free pages if the file has auto_vacuum. Returns whether it released any."""
        threshold = 0 if self._is_releasing else min(_shrink_threshold(db), _MAX_FREE_BYTES)
        if db.can_shrink() and db.bytes_free() > threshold:
            db.execute_script(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
            self._is_releasing = db.bytes_free() > 0
            self._needs_checkpoint = True
            return True
        self._is_releasing = False
        # Only a checkpoint truncates the file and its log, and a reader can block a checkpoint.
        self._needs_checkpoint = self._needs_checkpoint and not db.checkpoint_at_once()
        return False

    def note_deleted(self, ids: str) -> None:
        if self._rebuild:
            try:
                with errors(self._path):
                    self._rebuild.delete(ids)
            except LogmqError as error:
                self._give_up(error)

    def drop_rebuild(self) -> None:
        if self._rebuild:
            self._rebuild.close()
            self._rebuild = None
            remove_copies(self._path)

    def _rewrite(self, db: SqliteFile) -> bool:
        """Takes a step toward a file with auto_vacuum. Returns whether another step is due."""
        if time.monotonic() < self._retry_at:
            return False
        self._obstacle = ""
        try:
            with errors(self._path):
                if not self._rebuild and db.bytes_in_use() <= _MAX_BYTES_TO_VACUUM:
                    db.vacuum()
                    self._needs_checkpoint = True
                    return True
                self._rebuild = self._rebuild or Rebuild(db, self._path)
                has_more = self._rebuild.step()
            if db.is_closed:
                self.drop_rebuild()
            return has_more
        except (LogmqError, OSError) as error:
            self._give_up(error)
            return False

    def _give_up(self, error: Exception) -> None:
        self.drop_rebuild()
        # A rebuild whose constructor failed may have left its file behind.
        remove_copies(self._path)
        self._obstacle = f"the store at {self._path} cannot shrink yet: {error}"
        self._retry_at = time.monotonic() + self._backoff
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF)


def _shrink_threshold(db: SqliteFile) -> float:
    return max(_MIN_FREE_BYTES, _FREE_SHARE * (db.bytes_in_use() + db.bytes_free()))
