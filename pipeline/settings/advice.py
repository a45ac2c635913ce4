"""Works out from the settings alone when batches go, how large and fast, and what limits each."""

from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from pipeline.events.envelope import ATTEMPT_TOPICS
from pipeline.events.routes import unlikely_routes
from pipeline.flow.batching import Triggers
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan, SinkPlan

HEALTHY_RATE = 10_000
SAVE_SECONDS = 0.005  # the fixed part of a batch's way: a sync and the hops to the ack
TYPICAL_ENTRY_BYTES = 1024


class Limit(Struct, frozen=True):
    stage: str  # "batcher" or "sink <name>"
    what: str  # "batch" or "rate"
    value: int
    setting: str
    lift_to: int | None  # what the setting must be to stop limiting; None if all is well

    def __str__(self) -> str:
        reach = "batches fill to {:,}" if self.what == "batch" else "at most {:,} a second"
        lift = f"; raise it to {self.lift_to}" if self.lift_to else ""
        return f"{self.stage}: {reach.format(self.value)}, limited by {self.setting}{lift}"


def limits(settings: Settings, plan: Plan, latency: float = 0.05) -> list[Limit]:
    """`latency` is the time that a sink is assumed to take for a request."""
    batch = settings.batch
    fill = _fill("batcher", plan, 1, batch.size, "batch.size", batch.bytes, "batch.bytes")
    found = [fill, _rate("batcher", [(fill.value / SAVE_SECONDS, *_knob(fill, settings, plan))])]
    for sink in plan.sinks.values():
        found += _sink_limits(sink, plan, latency)
    return found


def waits(settings: Settings, plan: Plan) -> list[str]:
    """Says when a batch goes that is not full, since defaults take part in that too."""
    batcher = _wait("batcher", settings.batch.triggers(), "batch.")
    if settings.batch.is_eager:
        batcher += "; with neither set, also once the store is free"
    batched = {name: sink.triggers for name, sink in plan.sinks.items() if sink.triggers.items > 1}
    return [batcher, *(_wait(f"sink {name}", its, "batch_") for name, its in batched.items())]


def warnings(settings: Settings, plan: Plan) -> list[str]:
    said = list(settings.borrowed.warnings)
    if "ssl_cert_reqs=none" in settings.redis.url:
        said.append("Redis's certificate is not verified; see redis.url")
    for name, sink in plan.sinks.items():
        said += sink.settings.warnings()
        if (sink.settings.concurrency or 0) > sink.concurrency:
            said.append(
                f"sink {name}: concurrency is held to {sink.concurrency} by the limit on open "
                "files; raise LimitNOFILE or procs.delivery"
            )
    return [
        *said,
        *unlikely_routes(settings.sinks),
        *settings.alerts.warnings(),
    ]


def _wait(stage: str, triggers: Triggers, prefix: str) -> str:
    said = f"{stage}: {triggers.timeout:g} s after it began ({prefix}timeout)"
    if idle := triggers.idle_timeout:
        joint = "or at" if idle < triggers.timeout else "which always comes before"
        said += f", {joint} a pause of {idle:g} s ({prefix}idle_timeout)"
    return said


def _knob(fill: Limit, settings: Settings, plan: Plan) -> tuple[str, int]:
    values = {
        "batch.size": settings.batch.size,
        "batch.bytes": settings.batch.bytes,
        "flow.window": plan.window,
        "flow.window_bytes": plan.window_bytes,
    }
    return fill.setting, values[fill.setting]


def _fill(
    stage: str, plan: Plan, parts: int, items: int, items_key: str, size: int, size_key: str
) -> Limit:
    """The stage has one of `parts` equal parts of the window."""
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


def _rate(stage: str, choices: list[tuple[float, str, int]]) -> Limit:
    """Each choice is a rate, the setting that it is proportional to, and that setting's value."""
    rate, setting, value = min(choices, key=lambda choice: choice[0])
    lift_to = ceil(value * HEALTHY_RATE / rate) if rate < HEALTHY_RATE else None
    return Limit(stage, "rate", int(rate), setting, lift_to)


def _sink_limits(sink: SinkPlan, plan: Plan, latency: float) -> list[Limit]:
    stage = f"sink {sink.settings.name}"
    peers = len(sink.processes)
    triggers = sink.triggers
    shares = 1 if sink.settings.when_full == "block" else len(plan.sinks) + 1
    fill = _fill(
        stage, plan, peers * shares, triggers.items, "batch_lines", triggers.bytes, "batch_bytes"
    )
    if sink.sizing.serial:
        choices = [(fill.value * float(sink.sizing.rate), "batch_lines", triggers.items)]
        latency = 1 / sink.sizing.rate
    else:
        cpu_rate = sink.sizing.rate * peers * fill.value
        buffered = sink.settings.buffer == "disk"  # One process serves it, however many there are.
        choices = [
            (sink.concurrency * fill.value / latency, "concurrency", sink.concurrency),
            (
                cpu_rate,
                *(("batch_lines", fill.value) if buffered else ("procs.delivery", peers)),
            ),
        ]
        if sink.sizing.one_process:  # No setting gives it more CPU.
            choices.pop()
    if 0 < (allowed := sink.settings.rate_limit * fill.value) <= min(choices)[0]:
        return [fill, Limit(stage, "rate", ceil(allowed), "rate_limit", None)]
    choices.append((max(1, plan.window // shares) / latency, "flow.window", plan.window))
    rate = _rate(stage, choices)
    # Alerts are few, so a sink that gets only those needs no more.
    return [
        fill,
        rate if any(map(sink.settings.takes, ATTEMPT_TOPICS)) else replace(rate, lift_to=None),
    ]
