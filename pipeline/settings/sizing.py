"""Derives the window, process counts and sink limits. docs/settings.md gives the formulas."""

from collections.abc import Sequence
from math import ceil

from msgspec import Struct
from msgspec.structs import astuple, replace

from pipeline.entry.partition import MAIN
from pipeline.flow.batching import Triggers
from pipeline.flow.circuit import PROBE_INTERVAL
from pipeline.flow.outbox import Limits
from pipeline.settings.schema import BatchSettings, FlowSettings, ProcsSettings, Settings
from pipeline.sinks.interface import SinkSettings, Sizing

RESERVED_FILES = 128
_CORES_PER_PARTITION = 3
_FEW_THREADS = 4
_MANY_LINES = 20


class Host(Struct, frozen=True):
    cores: int
    open_files: int


class SinkPlan(Struct, frozen=True):
    settings: SinkSettings
    sizing: Sizing
    triggers: Triggers
    concurrency: int
    # These are the indexes of the delivery processes that serve the sink.
    processes: tuple[int, ...]


class Plan(Struct, frozen=True):
    shards: int
    delivery: int
    window: int
    window_bytes: int
    # Entries may fill this much of `window_bytes`. The rest is for the copies that sinks make.
    entry_bytes: int
    # Each sink may hold this many of the window's entries.
    share: int
    share_bytes: int
    sinks: dict[str, SinkPlan]
    partition_count: int
    # The node saves and judges the entries of these partitions. They share its window.
    served: tuple[int, ...]

    @property
    def streams(self) -> tuple[int, ...]:
        """The streams that have a batcher and a collector: those it serves, and the main one."""
        return (*self.served, MAIN) if self.partition_count > 1 else self.served

    @property
    def stage_indexes(self) -> dict[str, Sequence[int]]:
        """The stages by role, in the order in which to start them."""
        by_stream = list(map(self.index_of, self.streams))
        return {
            "collector": by_stream,
            "delivery": range(self.delivery),
            "shard": range(self.shards),
            "batcher": by_stream,
        }

    def index_of(self, partition: int) -> int:
        """Returns the index of a stream's batcher and collector. The main stream's is the last."""
        if partition != MAIN:
            return partition
        return self.partition_count if self.partition_count > 1 else 0

    def partition_at(self, index: int) -> int:
        return MAIN if index == self.index_of(MAIN) else index

    def shards_of(self, partition: int) -> Sequence[int]:
        """Each partition has as few shards as possible, so that its batches stay whole."""
        if partition not in self.served:
            return [self.shards - 1]
        position = self.served.index(partition)
        return range(position % self.shards, self.shards, len(self.served))

    def sinks_of(self, process: int) -> dict[str, SinkPlan]:
        return {name: sink for name, sink in self.sinks.items() if process in sink.processes}

    def retries_at_once(self, sink: SinkPlan) -> int:
        """Returns how many events one request may hold, and so how many to read again together."""
        return self.share if sink.settings.digest_after else sink.triggers.items

    def limits(self, sink: SinkPlan, process: int) -> Limits:
        process_count = len(sink.processes)
        requests, spare = divmod(sink.concurrency, process_count)
        return Limits(
            requests=requests + (sink.processes.index(process) < spare),
            share=max(1, self.share // process_count),
            share_bytes=max(1, self.share_bytes // process_count),
            probe_interval=PROBE_INTERVAL * process_count,
            process=sink.processes.index(process),
            has_partitions=self.partition_count > 1,
        )


def make_plan(settings: Settings, host: Host) -> Plan:
    served = settings.broker.served
    # The sizes grow with the number of partitions that the host's cores can keep busy at once.
    size = max(settings.batch.size, 100) * _clamp(len(served), host.cores // _CORES_PER_PARTITION)
    shards = settings.procs.shards or _clamp(ceil(size / 2000), host.cores // 4)
    delivery = settings.procs.delivery or (
        _clamp(ceil(size / 100), host.cores)
        # A sink that sends on many threads costs far more CPU, so it gets more processes.
        if any(map(_needs_many_threads, settings.sinks))
        else _clamp(ceil(size / 500), host.cores // 2)
    )
    sockets = (host.open_files - RESERVED_FILES) // max(1, len(settings.sinks))
    sinks = {
        sink.name: _plan_sink(sink, index, batch_size=size, delivery=delivery, sockets=sockets)
        for index, sink in enumerate(settings.sinks)
    }
    # One share is kept for saving, so that slow sinks cannot fill the whole window.
    shares = len(sinks) + 1
    needs = [max(s.concurrency, s.triggers.items * len(s.processes)) for s in sinks.values()]
    batches = 16 if all(map(_suits_a_wide_window, sinks.values())) else 8
    window = settings.flow.window or max(batches * size, 2 * shares * max([size, *needs]))
    window_bytes = settings.flow.window_bytes or max(4 * settings.batch.bytes, 2048 * window)
    entry_bytes = max(1, window_bytes // _copies(settings.sinks))
    share = max(1, window // shares)
    share_bytes = max(1, entry_bytes // shares)
    return Plan(
        shards=shards,
        delivery=delivery,
        window=window,
        window_bytes=window_bytes,
        entry_bytes=entry_bytes,
        share=share,
        share_bytes=share_bytes,
        sinks=sinks,
        partition_count=settings.broker.partitions,
        served=tuple(served),
    )


def with_derived(settings: Settings, plan: Plan) -> Settings:
    """Returns the settings with the plan's values in place of those that were left unset."""
    sinks = [
        replace(s.settings, concurrency=s.concurrency, batch_lines=s.triggers.items)
        for s in plan.sinks.values()
    ]
    return replace(
        settings,
        batch=BatchSettings(*astuple(settings.batching.triggers())),
        procs=ProcsSettings(plan.shards, plan.delivery),
        flow=FlowSettings(plan.window, plan.window_bytes),
        sinks=tuple(sinks),
    )


def _copies(sinks: Sequence[SinkSettings]) -> int:
    """Returns how many copies of an event the sinks may hold at once.

    Each distinct `redact` setting makes a copy. So does each request, and a sink with when_full =
    "block" may have requests open for the whole window.
    """
    blocking = sum(sink.when_full == "block" for sink in sinks)
    return max(1, len({sink.redact for sink in sinks}), blocking)


def _needs_many_threads(sink: SinkSettings) -> bool:
    return bool(sink.sizing().threads) and (sink.concurrency or _FEW_THREADS + 1) > _FEW_THREADS


def _suits_a_wide_window(sink: SinkPlan) -> bool:
    """Returns whether the sink gains from a window of 16 batches instead of 8.

    A sink that sends many events in a request is so fast that 8 batches cannot keep every stage
    busy. But a wider window also makes a sink fall behind sooner and keep more in memory, which
    would cost events at a sink that drops them or has an unreliable buffer.
    """
    may_lose = sink.settings.when_full == "drop" or not sink.settings.buffer_reliable
    return sink.triggers.items >= _MANY_LINES and not may_lose


def _clamp(wanted: int, maximum: int) -> int:
    return max(1, min(wanted, maximum))


def _plan_sink(
    sink: SinkSettings, index: int, *, batch_size: int, delivery: int, sockets: int
) -> SinkPlan:
    sizing = sink.sizing()
    lines = sink.batch_lines or sizing.batch_lines
    has_one_writer = sizing.serial or sizing.one_process or sink.buffer == "disk"
    process_count = 1 if has_one_writer or sink.digest_after else delivery
    concurrency = sink.concurrency or max(
        4 * process_count, ceil(batch_size / lines) * min(lines, 4)
    )
    if sizing.serial:
        concurrency = 1
    elif sizing.threads and not sink.concurrency:
        concurrency = min(concurrency, sizing.threads * process_count)
    concurrency = _clamp(concurrency, sockets * process_count)
    processes = tuple((index + n) % delivery for n in range(min(process_count, concurrency)))
    triggers = Triggers(lines, sink.batch_bytes, sink.batch_timeout, sink.batch_idle_timeout)
    return SinkPlan(
        settings=sink,
        sizing=sizing,
        triggers=triggers,
        concurrency=concurrency,
        processes=processes,
    )
