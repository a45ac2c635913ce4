"""Gives the space of deleted rows back to the disk, in steps that keep no save waiting for long."""

import time
from pathlib import Path

from pipeline.common.sqlite import SqliteFile
from pipeline.errors import LogmqError
from pipeline.store.interface import Shrinking
from pipeline.store.sqlite.rebuild import Rebuild, remove_copies
from pipeline.store.sqlite.table import errors

# New rows fill free pages, so a store that saves as much as it deletes never has to move any.
_FREE_SHARE = 0.1
_LEAST_FREE = 2**18
# SQLite searches the list of free pages for each page that it moves, so that list is kept short.
_MOST_FREE = 64 * 2**20
_PAGES_PER_STEP = 256
_QUICK_TO_VACUUM = 16 * 2**20
_FIRST_REST = 10.0
_LONGEST_REST = 86400.0


class Shrinker:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_giving_back = False
        self._needs_checkpoint = False
        self._has_begun = False
        self._rebuild: Rebuild | None = None
        self._obstacle = ""
        self._rest = _FIRST_REST
        self._rest_until = 0.0

    def step(self, db: SqliteFile, *, is_deleting: bool) -> Shrinking:
        """`is_deleting` says that more rows are about to go. It may leave `db` closed."""
        if not self._has_begun:
            self._has_begun = True
            remove_copies(self._path)
        if db.can_shrink():
            self.drop_rebuild()
            return Shrinking(self.give_back(db))
        if self._rebuild or (not is_deleting and db.bytes_free() > _worth_giving_back(db)):
            return Shrinking(self._rewrite(db), self._obstacle)
        return Shrinking(False)

    def give_back(self, db: SqliteFile) -> bool:
        """One step, if the file can shrink as it is. Returns whether it moved any page."""
        least = 0 if self._is_giving_back else min(_worth_giving_back(db), _MOST_FREE)
        if db.can_shrink() and db.bytes_free() > least:
            db.execute_script(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
            self._is_giving_back = db.bytes_free() > 0
            self._needs_checkpoint = True
            return True
        self._is_giving_back = False
        # The file is cut, and its log emptied, only by a checkpoint that no reader holds back.
        self._needs_checkpoint = self._needs_checkpoint and not db.empty_log_at_once()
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
        """Makes it a file that can shrink. Returns whether another step is due."""
        if time.monotonic() < self._rest_until:
            return False
        self._obstacle = ""
        try:
            with errors(self._path):
                if not self._rebuild and db.bytes_in_use() <= _QUICK_TO_VACUUM:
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
        remove_copies(self._path)  # One that could not even begin has left its file.
        self._obstacle = f"the store at {self._path} cannot shrink yet: {error}"
        self._rest_until = time.monotonic() + self._rest
        self._rest = min(2 * self._rest, _LONGEST_REST)


def _worth_giving_back(db: SqliteFile) -> float:
    return max(_LEAST_FREE, _FREE_SHARE * (db.bytes_in_use() + db.bytes_free()))
