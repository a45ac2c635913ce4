"""Deletes expired rows, a small step at a time. Saving never depends on it."""

import time
from functools import partial

from pipeline.errors import LogmqError
from pipeline.flow import NEVER
from procs.runtime.child import Child
from procs.stages.batcher.store_thread import StoreThread

_STEP = 500
_INTERVAL, _REST_AFTER_FAULT = 2.0, 5.0


class Retention:
    def __init__(self, child: Child, thread: StoreThread, most_saved: int) -> None:
        """`most_saved` bounds what is saved between two steps that follow at once."""
        self._child, self.thread, self._most_saved = child, thread, most_saved
        self._due_at, self._saved_before = -NEVER, 0

    def step(self, now: float, unix_time: float, saved: int) -> None:
        """`saved` is how many entries this process has saved."""
        self.thread.collect()
        if now < self._due_at:
            return
        settings = self._child.node.settings
        # More than was saved since the last step, so that it keeps up under any load.
        limit = _STEP + min(saved - self._saved_before, self._most_saved)
        cutoff_us = round((unix_time - settings.store.retention_days * 86400) * 1e6)
        self._due_at, self._saved_before = NEVER, saved
        self.thread.start(partial(self._delete, cutoff_us, limit), partial(self._note, now))

    def _delete(self, cutoff_us: int, limit: int) -> int | LogmqError:
        try:
            return self.thread.use(lambda writer: writer.delete_before(cutoff_us, limit))
        except LogmqError as error:
            return error

    def _note(self, began: float, deleted: int | LogmqError) -> None:
        child = self._child
        if isinstance(deleted, LogmqError):
            child.warnings["retention"] = f"retention fails, so old rows stay: {deleted}"
            child.repeats.warning("retention_failed", error=str(deleted))
            self._due_at = time.monotonic() + _REST_AFTER_FAULT
            return
        child.warnings.pop("retention", None)
        child.counts["entries_expired",] += deleted
        self._due_at = began if deleted >= _STEP else began + _INTERVAL
