"""Splits each saved batch among the shards, or gives it all to one while many tenants fail.

On a backlog the shards run at different paces, and each sees only some destinations. One that led
could run through a whole outage without seeing enough tenants to call it widespread. So while
failures are that common, a single shard judges everything, in the stream's order.

Before each change between the two, a checkpoint must come back, so that no destination's entries
are with two shards at once.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

from pipeline.alerts.settings import AlertSettings
from pipeline.entry.parsing import Entry, destination_key
from pipeline.stages.batcher.checkpoints import Checkpoints
from pipeline.stages.frames import Signals, ToShard

# Tenants are counted over about this many entries.
_SAMPLE = 1000
# The shards share the work again after this many entries in which failures were not common.
_CALM_ENTRIES = 10_000


class _Batch(NamedTuple):
    entries: list[Entry]
    signals: Signals | None
    shard_count: int


class Sharding:
    def __init__(
        self,
        shard_count: int,
        alerts: AlertSettings,
        checkpoints: Checkpoints,
        partition_count: int = 1,
    ) -> None:
        self._shard_count = shard_count
        self._partition_count = partition_count
        # With several partitions, the shards have no part in finding a widespread failure.
        self._is_watching = partition_count == 1 < shard_count and alerts.widespread_percent > 0
        self._min_failing = alerts.widespread_tenants
        self._min_share = alerts.widespread_percent / 100 * 2 / 3
        self._checkpoints = checkpoints
        self._waiting: deque[_Batch] = deque()
        self._shards_in_use = shard_count
        self._awaited_id: int | None = None
        self._sample_size = 0
        self._tenants: set[str] = set()
        self._failing: set[str] = set()
        self._calm_entries = _CALM_ENTRIES

    def add(self, entries: list[Entry], signals: Signals | None) -> None:
        if self._is_watching:
            self._watch(entries)
        is_calm = self._calm_entries >= _CALM_ENTRIES
        self._waiting.append(_Batch(entries, signals, self._shard_count if is_calm else 1))

    def note_checkpoint(self, id_: int) -> bool:
        """Returns whether the checkpoint that has come back was one of its own."""
        if is_own := id_ == self._awaited_id:
            self._awaited_id = None
        return is_own

    def take(self) -> Iterator[tuple[int, ToShard]]:
        """Yields the frames that can be sent now, each after the index of its shard."""
        while self._waiting and self._awaited_id is None:
            if self._waiting[0].shard_count == self._shards_in_use:
                yield from self._frames(self._waiting.popleft())
            else:
                checkpoint = self._checkpoints.start(waits_for_sends=False)
                self._awaited_id = checkpoint.id
                self._shards_in_use = self._waiting[0].shard_count
                yield from self._frames(_Batch([], Signals(checkpoint=checkpoint), 1))

    def _frames(self, batch: _Batch) -> Iterator[tuple[int, ToShard]]:
        parts: list[list[Entry]] = [[] for _ in range(self._shard_count)]
        if batch.shard_count == 1:
            parts[0] = batch.entries
        else:
            for entry in batch.entries:
                key = destination_key(entry.tenant_id, entry.destination_id)
                # A partition's entries all have the same remainder, so the quotient is used.
                parts[crc32(key.encode()) // self._partition_count % len(parts)].append(entry)
        for index, part in enumerate(parts):
            if part or batch.signals:
                yield index, ToShard(part, signals=batch.signals)

    def _watch(self, entries: list[Entry]) -> None:
        if self._sample_size >= _SAMPLE:
            self._sample_size = 0
            self._tenants.clear()
            self._failing.clear()
        self._sample_size += len(entries)
        self._tenants.update([e.tenant_id or e.destination_id for e in entries])
        self._failing.update([e.tenant_id or e.destination_id for e in entries if e.failed])
        is_common = len(self._failing) >= max(
            self._min_failing, len(self._tenants) * self._min_share
        )
        self._calm_entries = 0 if is_common else self._calm_entries + len(entries)
