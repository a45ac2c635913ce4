"""The batcher's side of the store. One thread writes, so that reading goes on during a sync."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pipeline.common.threads import Threads
from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError, OutageError
from pipeline.flow import NEVER
from pipeline.store.interface import Writer
from pipeline.store.refusals import save_all_but_refused
from pipeline.store.types import open_writer
from procs.runtime.child import RETRY_INTERVAL, Child

Saved = tuple[list[Entry], dict[str, str], bool]  # a batch, its refusals, and its barrier flag
T = TypeVar("T")

_SILENCE = 5.0
_HOUSEKEEPING_INTERVAL = 2.0
_RETENTION_STEP = 500


class Saver:
    def __init__(self, child: Child) -> None:
        self._child, self._settings = child, child.node.settings
        self._thread = Threads[Saved | int](1)
        self._store: Writer | None = None
        self._error: OutageError | None = None
        self._busy_since = NEVER
        self._busy_total = self._busy_counted = 0.0
        self._batches = self.unsaved = self._saved_since = 0
        self._housekeeping_at = -NEVER
        self.outage: OutageError | None = None

    def fileno(self) -> int:
        return self._thread.fileno()

    @property
    def has_room(self) -> bool:
        """One batch is written while the next waits. Later entries gather into a larger one."""
        return self._batches < 2

    def save(self, entries: list[Entry], *, barrier: bool = False) -> None:
        self._batches += 1
        self.unsaved += len(entries)
        self._submit(lambda store: (entries, save_all_but_refused(store, entries), barrier))

    def keep_house(self, now: float, unix_time: float | None) -> None:
        """Deletes one small step of expired rows, or else only checks that the store answers."""
        if now < self._housekeeping_at or unix_time is None:
            return
        self._housekeeping_at = NEVER
        if days := self._settings.store.retention_days:
            # More than was saved since the last step, so that it keeps up under any load.
            limit = _RETENTION_STEP + min(self._saved_since, 2 * self._settings.batch.size)
            cutoff = round((unix_time - days * 86400) * 1e6)
            self._submit(lambda store: self._expire(store, cutoff, limit))
        else:
            self._submit(lambda store: len(save_all_but_refused(store, [])))
        self._saved_since = 0

    def collect(self, now: float) -> list[Saved]:
        saved, counts = [], self._child.counts
        for future in self._thread.ended():
            result = future.result()
            if isinstance(result, int):
                counts["entries_expired",] += result
                self._housekeeping_at = (
                    now if result >= _RETENTION_STEP else now + _HOUSEKEEPING_INTERVAL
                )
                continue
            entries, refused, _ = result
            self._batches -= 1
            self.unsaved -= len(entries)
            self._saved_since += len(entries)
            counts["entries_saved",] += len(entries) - len(refused)
            saved.append(result)
        busy = self._busy_total
        counts["store_busy_seconds",] += busy - self._busy_counted
        self._busy_counted = busy
        silent = now - self._busy_since > _SILENCE
        self.outage = self._error or (OutageError("the store does not answer") if silent else None)
        self._child.set_outage("store", self.outage)
        return saved

    def close(self) -> None:
        if self._store and not self.outage:
            self._thread.run(self._store.close)

    def _expire(self, store: Writer, cutoff_us: int, limit: int) -> int:
        try:
            return store.delete_before(cutoff_us, limit)
        except EntryError as error:  # That must not stop saving.
            self._child.log.warning("retention_failed", error=str(error))
            return 0

    def _submit(self, job: Callable[[Writer], Saved | int]) -> None:
        self._thread.start(partial(self._until_done, job))

    def _until_done(self, job: Callable[[Writer], T]) -> T:
        while True:
            self._busy_since = time.monotonic()
            try:
                self._store = self._store or open_writer(self._settings.store_url)
                result = job(self._store)
            except OutageError as error:
                self._error = error
                if self._store:
                    self._store.close()
                self._store = None
                time.sleep(RETRY_INTERVAL)
            else:
                self._busy_total += time.monotonic() - self._busy_since
                self._error, self._busy_since = None, NEVER
                return result
