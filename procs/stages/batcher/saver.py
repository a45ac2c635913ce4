"""The batcher's side of the store: saves each batch, however long that takes."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from pipeline.entry.parsing import Entry
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.commits import Commits
from pipeline.store.interface import Writer
from pipeline.store.refusals import save_all_but_refused
from procs.runtime.child import RETRY_INTERVAL, Child
from procs.runtime.frames import Signals
from procs.stages.batcher.retention import Retention
from procs.stages.batcher.store_thread import StoreThread

T = TypeVar("T")

_SILENCE = 5.0
_CHECK_INTERVAL = 2.0
# Each commit to SQLite rewrites the ends of its indexes, so batches that wait share one. A server
# gets them singly, since its timeouts may have been set for that.
_BATCHES_PER_LOCAL_COMMIT = 3


class Saved(NamedTuple):
    entries: list[Entry]
    signals: Signals | None  # to follow them
    refused: dict[str, str]  # the reasons, by message id; of its whole commit


class Saver:
    def __init__(self, child: Child) -> None:
        self._child = child
        settings = child.node.settings
        store = settings.mode.store
        self._thread = StoreThread(store)
        is_local = store.has_one_writer
        per_commit = _BATCHES_PER_LOCAL_COMMIT if is_local else 1
        self._commits = Commits[Saved](per_commit)
        # On the thread at once. Retention and erasures wait behind them.
        self._most_batches = 2 * per_commit + 1
        self._retention: Retention | None = None
        if settings.store.retention_days or is_local:
            thread = self._thread if is_local else StoreThread(store)
            self._retention = Retention(child, thread, 2 * self._most_batches * settings.batch.size)
        self._saved: list[Saved] = []
        self._last_saved: Entry | None = None
        self._error: OutageError | None = None
        self._busy_since = NEVER
        self._check_at = -NEVER
        self._busy_total = 0.0
        self._busy_counted = 0.0
        self._batches = 0
        self.unsaved = 0
        self._saved_total = 0
        self.outage: OutageError | None = None
        self.has_checked = False

    def filenos(self) -> set[int]:
        threads = [self._thread, self._retention.thread] if self._retention else [self._thread]
        return {thread.fileno() for thread in threads}

    def has_room(self, *, for_full: bool) -> bool:
        """One batch is written while the next waits. Later entries gather into a larger one.

        A full batch cannot grow, and more of them keep the store busy while the batcher reads.
        """
        return self._batches < (self._most_batches if for_full else 2)

    def save(self, entries: list[Entry], signals: Signals | None = None) -> None:
        self._batches += 1
        self.unsaved += len(entries)
        if commit := self._commits.add(Saved(entries, signals, {})):
            job = partial(self._until_done, partial(self._save, commit))
            self._thread.start(job, partial(self._note, commit))

    def collect(self, now: float, unix_time: float | None) -> list[Saved]:
        """Returns the batches that are saved. `unix_time` is the broker's, once it is known."""
        self._thread.collect()
        if self._retention and unix_time is not None:
            self._retention.step(now, unix_time, self._saved_total)
        if now >= self._check_at:
            self._check_at = NEVER
            self._thread.start(partial(self._until_done, lambda w: w.check()), self._note_check)
        self._report(now)
        saved = self._saved
        self._saved = []
        return saved

    def close(self) -> None:
        if not self.outage:
            self._thread.close()

    def _note(self, commit: list[Saved], refused: dict[str, str]) -> None:
        count = sum(len(batch.entries) for batch in commit)
        self._batches -= len(commit)
        self.unsaved -= count
        self._saved_total += count
        self._child.counts["entries_saved",] += count - len(refused)
        self._saved += [batch._replace(refused=refused) for batch in commit]

    def _note_check(self, _: None) -> None:
        self._check_at = time.monotonic() + _CHECK_INTERVAL
        if not self.has_checked:
            self.has_checked = True
            self._child.heartbeat()  # The source waits for it.

    def _report(self, now: float) -> None:
        child = self._child
        busy = self._busy_total
        child.counts["store_busy_seconds",] += busy - self._busy_counted
        self._busy_counted = busy
        silent = now - self._busy_since > _SILENCE
        self.outage = self._error or (OutageError("the store does not answer") if silent else None)
        child.set_outage("store", self.outage)
        if not (warning := "; ".join(self._thread.warnings)):
            child.warnings.pop("store", None)
        elif warning != child.warnings.get("store"):
            child.warnings["store"] = warning
            child.log.error("store_at_risk", error=warning)

    # These run on the thread.

    def _save(self, commit: list[Saved], writer: Writer) -> dict[str, str]:
        self._commits.begin(commit)
        entries = [entry for batch in commit for entry in batch.entries]
        refused = save_all_but_refused(writer, entries, self._last_saved)
        if entries and not refused:
            self._last_saved = entries[-1]
        return refused

    def _until_done(self, call: Callable[[Writer], T]) -> T:
        while True:
            self._busy_since = time.monotonic()
            try:
                result = self._thread.use(call)
            except OutageError as error:
                self._error = error
                time.sleep(RETRY_INTERVAL)
            else:
                self._busy_total += time.monotonic() - self._busy_since
                self._error = None
                self._busy_since = NEVER
                return result
