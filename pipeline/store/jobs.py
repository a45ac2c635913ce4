"""The jobs that the batcher gives the store, their replies, and the worker that does them."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import takewhile
from typing import TypeVar

from msgspec import Struct

from pipeline.common.clock import Clock
from pipeline.entry.parsing import Entry
from pipeline.errors import LogmqError, OutageError
from pipeline.store.interface import Shrinking, Store, Writer
from pipeline.store.refusals import save_all_but_refused

T = TypeVar("T")

_RETRY_INTERVAL = 0.25


class SaveBatch(Struct):
    entries: list[Entry]


class CheckStore(Struct):
    pass


class Expire(Struct):
    """Deletes up to `limit` rows from before the cutoff, if there is one, and shrinks the store."""

    cutoff_us: int | None
    limit: int


class StoreReply(Struct):
    pass


class Saved(StoreReply):
    """The oldest `batch_count` batches are saved, but for the entries in `refusals`."""

    batch_count: int
    refusals: dict[str, str] = {}
    seconds: float = 0
    warnings: list[str] = []


class StoreChecked(StoreReply):
    seconds: float = 0
    warnings: list[str] = []


class StoreFailed(StoreReply):
    """A save or a check has failed. The worker will try it again, for as long as that takes."""

    error: OutageError


class Expired(StoreReply):
    deleted: int
    shrinking: Shrinking


class ExpiryFailed(StoreReply):
    error: LogmqError


def batches_per_commit(store: Store) -> int:
    """Each commit to SQLite rewrites the ends of its indexes, so batches that wait share one.

    A server gets them singly, since its timeouts may have been set for that.
    """
    return 3 if store.has_one_writer else 1


class StoreWorker:
    """One thread calls `add`, and another runs `work`."""

    def __init__(
        self, store: Store, clock: Clock, lock: AbstractContextManager[None] | None = None
    ) -> None:
        """It holds `lock` while it uses the store."""
        self.has_one_writer = store.has_one_writer
        self._lock = lock or nullcontext()
        self._store = store
        self._clock = clock
        self._jobs: deque[SaveBatch | CheckStore | Expire] = deque()
        self._writer: Writer | None = None
        self._last_saved: Entry | None = None

    def add(self, job: SaveBatch | CheckStore | Expire) -> None:
        self._jobs.append(job)

    def work(self) -> Iterator[StoreReply]:
        """Does the jobs in order until there are none left, and yields each reply."""
        while self._jobs:
            job = self._jobs[0]
            try:
                if isinstance(job, Expire):
                    reply = self._expire(job)
                else:
                    reply = self._save() if isinstance(job, SaveBatch) else self._check()
            except OutageError as error:
                yield StoreFailed(error)
                self._clock.sleep(_RETRY_INTERVAL)
                continue
            for _ in range(reply.batch_count if isinstance(reply, Saved) else 1):
                self._jobs.popleft()
            yield reply

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _save(self) -> Saved:
        waiting = list(self._jobs)[: batches_per_commit(self._store)]
        leading = takewhile(lambda job: isinstance(job, SaveBatch), waiting)
        batches = [job.entries for job in leading if isinstance(job, SaveBatch)]
        entries = [entry for batch in batches for entry in batch]
        began = self._clock.monotonic()
        refusals = self._use(lambda writer: save_all_but_refused(writer, entries, self._last_saved))
        if entries and not refusals:
            self._last_saved = entries[-1]
        return Saved(len(batches), refusals, self._clock.monotonic() - began, self._warnings())

    def _check(self) -> StoreReply:
        began = self._clock.monotonic()
        self._use(lambda writer: writer.check())
        return StoreChecked(self._clock.monotonic() - began, self._warnings())

    def _expire(self, job: Expire) -> StoreReply:
        def expire(writer: Writer) -> Expired:
            deleted = 0 if job.cutoff_us is None else writer.delete_before(job.cutoff_us, job.limit)
            return Expired(deleted, writer.shrink())

        try:
            return self._use(expire)
        except LogmqError as error:
            return ExpiryFailed(error)

    def _use(self, call: Callable[[Writer], T]) -> T:
        """After an outage, the next call opens a new writer."""
        with self._lock:
            writer = self._writer or self._store.open_writer()
            self._writer = writer
            try:
                return call(writer)
            except OutageError:
                self._writer = None
                writer.close()
                raise

    def _warnings(self) -> list[str]:
        return list(self._writer.warnings) if self._writer else []
