"""Estimates the size and rate of batches from the settings, and names what limits each."""

from math import ceil
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.broker.address import redis_address
from pipeline.events.envelope import ATTEMPT_TOPICS
from pipeline.events.routes import unheard_widespread, unlikely_routes
from pipeline.flow.batching import Triggers
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan, SinkPlan

HEALTHY_RATE = 10_000
# Every batch takes about this long whatever its size, for one sync and the hops to the ack.
SAVE_SECONDS = 0.005
TYPICAL_ENTRY_BYTES = 1024
# One batcher saves somewhat more, and this leaves it room to catch up.
PARTITION_RATE = 20_000
# One server of Redis, on its one core, keeps up with about so many busy partitions.
_PARTITIONS_PER_SERVER = 2


class Limit(Struct, frozen=True):
    # The stage is "batcher", "partitions" or "sink <name>".
    stage: str
    # The limit is on the size of a "batch" or on the "rate".
    what: str
    value: int
    setting: str
    # The setting stops limiting at this value. It is None if the limit is high enough.
    lift_to: int | None

    def __str__(self) -> str:
        template = "batches fill to {:,}" if self.what == "batch" else "at most {:,} a second"
        remedy = f"; raise it to {self.lift_to}" if self.lift_to else ""
        return f"{self.stage}: {template.format(self.value)}, limited by {self.setting}{remedy}"


class _RateBound(NamedTuple):
    """A rate that is proportional to a setting, with that setting's name and value."""

    rate: float
    setting: str
    value: int


def limits(settings: Settings, plan: Plan, latency: float = 0.05) -> list[Limit]:
    """Returns each stage's limits, if a sink takes `latency` seconds for a request."""
    batch = settings.batch
    fill = _batch_limit(
        "batcher",
        plan,
        parts=1,
        items=batch.size,
        items_key="batch.size",
        size=batch.bytes,
        size_key="batch.bytes",
    )
    value = _value_of(fill.setting, settings, plan)
    bound = _RateBound(fill.value / SAVE_SECONDS, fill.setting, value)
    found = [fill, _lowest_rate("batcher", [bound])]
    for sink in plan.sinks.values():
        found += _sink_limits(sink, plan, latency)
    rate = plan.partition_count * PARTITION_RATE
    return [*found, Limit("partitions", "rate", rate, "broker.partitions", lift_to=None)]


def for_rate(limit: Limit, rate: int) -> Limit:
    """Returns the limit with the number of partitions that this rate needs, if it needs more."""
    is_short = limit.stage == "partitions" and limit.value < rate
    return replace(limit, lift_to=ceil(rate / PARTITION_RATE)) if is_short else limit


def partition_warnings(settings: Settings, plan: Plan, cores: int) -> list[str]:
    """Names what would keep several partitions from being any faster than one."""
    count = plan.partition_count
    found = []
    if len(plan.served) > cores:
        found.append(
            f"this node serves {len(plan.served)} partitions on {cores} cores, and a busy one "
            "needs a core for its batcher alone; divide them among more hosts with broker.serve"
        )
    if count > 1 and settings.mode.store.has_one_writer:
        found.append(
            f"SQLite has one writer, so {count} partitions save no faster than one; set store.url"
        )
    url = settings.redis.url
    if count > _PARTITIONS_PER_SERVER and not (url and redis_address(url).is_cluster):
        found.append(
            f"all {count} partitions are on one Redis server, which keeps up with about "
            f"{_PARTITIONS_PER_SERVER} busy ones; for more, use redis+cluster://"
        )
    return found


def waits(settings: Settings, plan: Plan) -> list[str]:
    """Returns a sentence for each stage that says when it sends a batch that is not full."""
    batcher = _describe_wait("batcher", settings.batching.triggers(), "batch.")
    if settings.batching.is_eager:
        batcher += "; with neither set, also once the store is free"
    batched = {name: sink.triggers for name, sink in plan.sinks.items() if sink.triggers.items > 1}
    return [
        batcher,
        *(_describe_wait(f"sink {name}", triggers, "batch_") for name, triggers in batched.items()),
    ]


def warnings(settings: Settings, plan: Plan) -> list[str]:
    found = list(settings.from_outpost.warnings)
    if "ssl_cert_reqs=none" in settings.redis.url:
        found.append("Redis's certificate is not verified; see redis.url")
    for name, sink in plan.sinks.items():
        found += sink.settings.warnings()
        if (sink.settings.concurrency or 0) > sink.concurrency:
            found.append(
                f"sink {name}: concurrency is held to {sink.concurrency} by the limit on open "
                "files; raise LimitNOFILE or procs.delivery"
            )
    return [
        *found,
        *unlikely_routes(settings.sinks),
        *(unheard_widespread(settings.sinks) if settings.alerts.widespread_percent else ()),
        *settings.alerts.warnings(),
    ]


def _describe_wait(stage: str, triggers: Triggers, prefix: str) -> str:
    text = f"{stage}: {triggers.timeout:g} s after it began ({prefix}timeout)"
    if idle := triggers.idle_timeout:
        conjunction = "or at" if idle < triggers.timeout else "which always comes before"
        text += f", {conjunction} a pause of {idle:g} s ({prefix}idle_timeout)"
    return text


def _value_of(key: str, settings: Settings, plan: Plan) -> int:
    values = {
        "batch.size": settings.batch.size,
        "batch.bytes": settings.batch.bytes,
        "flow.window": plan.window,
        "flow.window_bytes": plan.window_bytes,
    }
    return values[key]


def _batch_limit(
    stage: str, plan: Plan, *, parts: int, items: int, items_key: str, size: int, size_key: str
) -> Limit:
    """Returns the limit on a batch's size, for a stage that gets 1/`parts` of the window."""
    wanted_bytes = items * TYPICAL_ENTRY_BYTES
    choices = [
        (items, items_key, None),
        (plan.window // parts, "flow.window", 2 * items * parts),
        (size // TYPICAL_ENTRY_BYTES, size_key, wanted_bytes),
        (
            plan.entry_bytes // parts // TYPICAL_ENTRY_BYTES,
            "flow.window_bytes",
            2 * wanted_bytes * parts * (plan.window_bytes // plan.entry_bytes),
        ),
    ]
    value, setting, lift_to = min(choices, key=lambda choice: choice[0])
    return Limit(stage, "batch", max(1, value), setting, lift_to)


def _lowest_rate(stage: str, bounds: list[_RateBound]) -> Limit:
    """Returns the limit that the lowest of the bounds puts on a stage's rate."""
    rate, setting, value = min(bounds, key=lambda bound: bound.rate)
    lift_to = ceil(value * HEALTHY_RATE / rate) if rate < HEALTHY_RATE else None
    return Limit(stage, "rate", int(rate), setting, lift_to)


def _sink_limits(sink: SinkPlan, plan: Plan, latency: float) -> list[Limit]:
    stage = f"sink {sink.settings.name}"
    process_count = len(sink.processes)
    triggers = sink.triggers
    shares = 1 if sink.settings.when_full == "block" else len(plan.sinks) + 1
    fill = _batch_limit(
        stage,
        plan,
        parts=process_count * shares,
        items=triggers.items,
        items_key="batch_lines",
        size=triggers.bytes,
        size_key="batch_bytes",
    )
    if sink.sizing.serial:
        bounds = [_RateBound(fill.value * float(sink.sizing.rate), "batch_lines", triggers.items)]
        latency = 1 / sink.sizing.rate
    else:
        concurrent_rate = sink.concurrency * fill.value / latency
        bounds = [_RateBound(concurrent_rate, "concurrency", sink.concurrency)]
        # No setting gives more CPU to a type of sink that runs in one process.
        if not sink.sizing.one_process:
            bounds.append(_cpu_bound(sink, fill.value))
    allowed = sink.settings.rate_limit * fill.value
    if 0 < allowed <= min(bounds).rate:
        return [fill, Limit(stage, "rate", ceil(allowed), "rate_limit", lift_to=None)]
    bounds.append(_RateBound(max(1, plan.window // shares) / latency, "flow.window", plan.window))
    rate = _lowest_rate(stage, bounds)
    # Alerts are few, so a sink that gets only alerts needs no higher rate.
    if not any(map(sink.settings.takes, ATTEMPT_TOPICS)):
        rate = replace(rate, lift_to=None)
    return [fill, rate]


def _cpu_bound(sink: SinkPlan, batch_size: int) -> _RateBound:
    process_count = len(sink.processes)
    rate = sink.sizing.rate * process_count * batch_size
    # Only one process serves a sink with a disk buffer, so more processes would not help.
    if sink.settings.buffer == "disk":
        return _RateBound(rate, "batch_lines", batch_size)
    return _RateBound(rate, "procs.delivery", process_count)
