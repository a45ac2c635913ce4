"""Tracks the batches that are with the store, and whether the store is working."""

from collections import deque
from typing import NamedTuple

from pipeline.entry.parsing import Entry
from pipeline.entry.partition import MAIN, partition_of
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.settings.schema import Settings
from pipeline.stages.batcher.retention import Retention
from pipeline.stages.frames import Signals
from pipeline.stages.status import Status
from pipeline.store.jobs import (
    CheckStore,
    Expired,
    ExpiryFailed,
    SaveBatch,
    Saved,
    StoreChecked,
    StoreFailed,
    StoreReply,
    batches_per_commit,
)

_SILENCE_TIMEOUT = 5.0
_CHECK_INTERVAL = 2.0


class SavedBatch(NamedTuple):
    entries: list[Entry]
    signals: Signals | None
    # By message id, this has the reason for each entry that the store refused.
    refusals: dict[str, str]
    # These entries belong to this partition. The others are saved in their own.
    own: list[Entry]


class Saver:
    """It adds its jobs for the store to `actions`. The store does them in that order."""

    def __init__(
        self, settings: Settings, status: Status, actions: list[object], partition: int = MAIN
    ) -> None:
        self._partition = partition
        self._partition_count = settings.broker.partitions
        self._status = status
        self._actions = actions
        store = settings.mode.store
        self._has_one_writer = store.has_one_writer
        # One commit is written while the next waits. Any more would delay retention.
        self._max_batches = 2 * batches_per_commit(store) + 1
        self._retention: Retention | None = None
        if partition == MAIN and (settings.store.retention_days or store.has_one_writer):
            max_saved = 2 * self._max_batches * settings.batch.size
            self._retention = Retention(settings.store.retention_days, max_saved, status)
        self._batches: deque[SavedBatch] = deque()
        self._error: OutageError | None = None
        self._silent_since = NEVER
        # The main stream of several partitions has nothing to save, so it need not watch the store.
        saves = partition != MAIN or self._partition_count == 1
        self._check_at = -NEVER if saves else NEVER
        self._has_checked = False
        self.entry_count = 0
        self.outage: OutageError | None = None

    @property
    def is_working(self) -> bool:
        return self._has_checked and not self.outage

    def has_room(self, *, is_full_batch: bool) -> bool:
        """One batch is written while the next waits, and later entries gather into a larger one.

        A full batch cannot grow, and more of those keep the store busy while the batcher reads.
        """
        return len(self._batches) < (self._max_batches if is_full_batch else 2)

    def save(self, entries: list[Entry], signals: Signals | None, now: float) -> list[SavedBatch]:
        """Returns the batch at once if it has nothing to save, and none is before it."""
        batch = SavedBatch(entries, signals, {}, self.own_among(entries))
        if not (batch.own or self._batches):
            return [batch]
        self._batches.append(batch)
        self.entry_count += len(entries)
        self._start(SaveBatch(batch.own), now)
        return []

    def step(self, now: float, unix_time: float | None) -> None:
        retention = self._retention
        # A check that waited behind a slow step of retention would look like a silent store.
        is_writer_busy = self._has_one_writer and retention and retention.is_running
        if now >= self._check_at and not is_writer_busy:
            self._check_at = NEVER
            self._start(CheckStore(), now)
        if retention:
            retention.warn_if_slow(now)
        if retention and unix_time is not None and now >= retention.due_at:
            self._actions.append(retention.next_job(now, unix_time))
        is_silent = now - self._silent_since > _SILENCE_TIMEOUT
        self.outage = self._error or (
            OutageError("the store does not answer") if is_silent else None
        )
        self._status.set_outage("store", self.outage)

    def receive(self, reply: StoreReply, now: float) -> list[SavedBatch]:
        """Returns the batches that are now saved."""
        saved = []
        match reply:
            case Expired() | ExpiryFailed():
                assert self._retention
                self._retention.receive(reply, now)
                # Other batchers do the saving, so the steps grow for as long as they are full.
                if self._partition_count > 1 and isinstance(reply, Expired):
                    self._retention.note_saved(reply.deleted)
                return []
            case StoreFailed():
                self._error = reply.error
                return []
            case Saved():
                saved = self._take_saved(reply)
            case StoreChecked():
                self._check_at = now + _CHECK_INTERVAL
                self._status.is_urgent |= not self._has_checked  # The source waits for this news.
                self._has_checked = True
        assert isinstance(reply, Saved | StoreChecked)
        self._error = None
        self._silent_since = now if self._batches or self._check_at == NEVER else NEVER
        self._status.counts["store_busy_seconds",] += reply.seconds
        self._report_risk("; ".join(reply.warnings))
        return saved

    def own_among(self, entries: list[Entry]) -> list[Entry]:
        count = self._partition_count
        if count == 1:
            return entries
        own = self._partition
        return [e for e in entries if partition_of(e.tenant_id, e.destination_id, count) == own]

    def _start(self, job: SaveBatch | CheckStore, now: float) -> None:
        self._actions.append(job)
        self._silent_since = min(self._silent_since, now)

    def _take_saved(self, reply: Saved) -> list[SavedBatch]:
        batches = [self._batches.popleft() for _ in range(reply.batch_count)]
        count = sum(len(batch.own) for batch in batches)
        self.entry_count -= sum(len(batch.entries) for batch in batches)
        self._status.counts["entries_saved",] += count - len(reply.refusals)
        if self._retention:
            self._retention.note_saved(count)
        return [batch._replace(refusals=reply.refusals) for batch in batches]

    def _report_risk(self, warning: str) -> None:
        if not warning:
            self._status.warnings.pop("store", None)
        elif warning != self._status.warnings.get("store"):
            self._status.warnings["store"] = warning
            self._status.error("store_at_risk", error=warning)
