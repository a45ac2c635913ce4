"""Deletes expired rows and shrinks the store, in small steps. Saving never depends on it."""

import time
from functools import partial
from typing import NamedTuple

from pipeline.errors import LogmqError
from pipeline.flow import NEVER
from pipeline.store.interface import Shrinking, Writer
from procs.runtime.child import Child
from procs.stages.batcher.store_thread import StoreThread

_STEP = 500
_INTERVAL = 2.0
_REST_AFTER_FAULT = 5.0


class _Done(NamedTuple):
    deleted: int
    shrinking: Shrinking


class Retention:
    """With `store.retention_days` off it only shrinks, since an erasure frees space too."""

    def __init__(self, child: Child, thread: StoreThread, most_saved: int) -> None:
        """`most_saved` bounds what is saved between two steps that follow at once."""
        self._child = child
        self.thread = thread
        self._most_saved = most_saved
        self._due_at = -NEVER
        self._saved_before = 0

    def step(self, now: float, unix_time: float, saved: int) -> None:
        """`saved` is how many entries this process has saved."""
        self.thread.collect()
        if now < self._due_at:
            return
        days = self._child.node.settings.store.retention_days
        # More than was saved since the last step, so that it keeps up under any load.
        limit = _STEP + min(saved - self._saved_before, self._most_saved)
        cutoff_us = round((unix_time - days * 86400) * 1e6) if days else None
        self._due_at = NEVER
        self._saved_before = saved
        self.thread.start(partial(self._work, cutoff_us, limit), partial(self._note, now))

    def _work(self, cutoff_us: int | None, limit: int) -> _Done | LogmqError:
        def work(writer: Writer) -> _Done:
            deleted = 0 if cutoff_us is None else writer.delete_before(cutoff_us, limit)
            return _Done(deleted, writer.shrink())

        try:
            return self.thread.use(work)
        except LogmqError as error:
            return error

    def _note(self, began: float, done: _Done | LogmqError) -> None:
        child = self._child
        if isinstance(done, LogmqError):
            if child.node.settings.store.retention_days:
                child.warnings["retention"] = f"retention fails, so old rows stay: {done}"
                child.repeats.warning("retention_failed", error=str(done))
            self._due_at = time.monotonic() + _REST_AFTER_FAULT
            return
        child.warnings.pop("retention", None)
        if done.shrinking.obstacle:
            child.warnings["retention"] = done.shrinking.obstacle
        child.counts["entries_expired",] += done.deleted
        has_more = done.deleted >= _STEP or done.shrinking.has_more
        self._due_at = began if has_more else began + _INTERVAL
