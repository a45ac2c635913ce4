"""Derives the window, process counts and sink limits. docs/settings.md gives the formulas."""

from collections.abc import Sequence
from math import ceil

from msgspec import Struct
from msgspec.structs import astuple, replace

from pipeline.flow.batching import Triggers
from pipeline.flow.circuit import PROBE_INTERVAL
from pipeline.flow.outbox import Limits
from pipeline.settings.schema import BatchSettings, FlowSettings, ProcsSettings, Settings
from pipeline.sinks.interface import SinkSettings, Sizing

RESERVED_FILES = 128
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
    processes: tuple[int, ...]  # the delivery processes that serve it


class Plan(Struct, frozen=True):
    shards: int
    delivery: int
    window: int
    window_bytes: int
    entry_bytes: int  # what is left of those for entries, where sinks cannot share one copy
    share: int  # of the window, for each sink
    share_bytes: int
    sinks: dict[str, SinkPlan]

    def limits(self, sink: SinkPlan, process: int) -> Limits:
        peers = len(sink.processes)
        requests, spare = divmod(sink.concurrency, peers)
        return Limits(
            requests=requests + (sink.processes.index(process) < spare),
            share=max(1, self.share // peers),
            share_bytes=max(1, self.share_bytes // peers),
            probe_interval=PROBE_INTERVAL * peers,
            process=sink.processes.index(process),
        )


def make_plan(settings: Settings, host: Host) -> Plan:
    size = max(settings.batch.size, 100)
    shards = settings.procs.shards or _clamp(ceil(size / 2000), host.cores // 4)
    delivery = settings.procs.delivery or (
        _clamp(ceil(size / 100), host.cores)
        if any(map(_needs_many_threads, settings.sinks))  # They cost far more CPU.
        else _clamp(ceil(size / 500), host.cores // 2)
    )
    sockets = (host.open_files - RESERVED_FILES) // max(1, len(settings.sinks))
    sinks = {
        sink.name: _plan_sink(sink, index, size, delivery, sockets)
        for index, sink in enumerate(settings.sinks)
    }
    shares = len(sinks) + 1  # One is kept for saving, whatever the sinks do.
    needs = [max(s.concurrency, s.triggers.items * len(s.processes)) for s in sinks.values()]
    batches = 16 if all(map(_suits_a_wide_window, sinks.values())) else 8
    window = settings.flow.window or max(batches * size, 2 * shares * max([size, *needs]))
    window_bytes = settings.flow.window_bytes or max(4 * settings.batch.bytes, 2048 * window)
    entry_bytes = max(1, window_bytes // _copies(settings.sinks))
    share = max(1, window // shares)
    share_bytes = max(1, entry_bytes // shares)
    return Plan(shards, delivery, window, window_bytes, entry_bytes, share, share_bytes, sinks)


def with_derived(settings: Settings, plan: Plan) -> Settings:
    sinks = [
        replace(s.settings, concurrency=s.concurrency, batch_lines=s.triggers.items)
        for s in plan.sinks.values()
    ]
    return replace(
        settings,
        batch=BatchSettings(*astuple(settings.batch.triggers())),
        procs=ProcsSettings(plan.shards, plan.delivery),
        flow=FlowSettings(plan.window, plan.window_bytes),
        sinks=tuple(sinks),
    )


def _copies(sinks: Sequence[SinkSettings]) -> int:
    """Each redaction makes a copy of an event. So does each request, and a sink that blocks may
    have requests open for the whole window."""
    blocking = sum(sink.when_full == "block" for sink in sinks)
    return max(1, len({sink.redact for sink in sinks}), blocking)


def _needs_many_threads(sink: SinkSettings) -> bool:
    return bool(sink.sizing().threads) and (sink.concurrency or _FEW_THREADS + 1) > _FEW_THREADS


def _suits_a_wide_window(sink: SinkPlan) -> bool:
    """Where sending is cheap, eight batches are too few to keep every stage busy.

    But a sink falls behind sooner in a wider window, and keeps more in memory.
    """
    may_lose = sink.settings.when_full == "drop" or not sink.settings.buffer_reliable
    return sink.triggers.items >= _MANY_LINES and not may_lose


def _clamp(wanted: int, most: int) -> int:
    return max(1, min(wanted, most))


def _plan_sink(sink: SinkSettings, index: int, size: int, delivery: int, sockets: int) -> SinkPlan:
    sizing = sink.sizing()
    lines = sink.batch_lines or sizing.batch_lines
    has_one_writer = sizing.serial or sizing.one_process or sink.buffer == "disk"
    peers = 1 if has_one_writer else delivery
    concurrency = sink.concurrency or max(4 * peers, ceil(size / lines) * min(lines, 4))
    if sizing.serial:
        concurrency = 1
    elif sizing.threads and not sink.concurrency:
        concurrency = min(concurrency, sizing.threads * peers)
    concurrency = _clamp(concurrency, sockets * peers)
    processes = tuple((index + n) % delivery for n in range(min(peers, concurrency)))
    triggers = Triggers(lines, sink.batch_bytes, sink.batch_timeout, sink.batch_idle_timeout)
    return SinkPlan(sink, sizing, triggers, concurrency, processes)
