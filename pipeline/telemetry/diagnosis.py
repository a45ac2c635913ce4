"""Names a node's bottleneck, and the setting to change."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.sinks.interface import Advice
from pipeline.telemetry.model import NodeReport, SinkReport

# A process or a dependency that is busy for more than this share of the time is a bottleneck.
_BUSY = 0.85


class Bottleneck(Struct, frozen=True):
    # The cause is "none", a dependency, "stages", a stage, "window", "host", "nodes" or "sink
    # <name>".
    cause: str
    words: str
    setting: str | None = None


def diagnose(report: NodeReport) -> Bottleneck:
    return next(_suspects(report))


def _suspects(report: NodeReport) -> Iterator[Bottleneck]:
    """Yields the possible bottlenecks, the likeliest first."""
    for dependency in ("stages", "redis", "store", "source"):
        if error := report.outages.get(dependency):
            ends_by_itself = dependency not in report.needs_person
            yield Bottleneck(
                dependency, f"{error}; logmq waits and loses nothing" if ends_by_itself else error
            )
    if report.state != "ready":
        yield Bottleneck("none", f"the node is {report.state}")
    for sink in report.sinks:
        if sink.buffer_down and (error := report.outages.get(f"buffer {sink.name}")):
            yield Bottleneck(f"sink {sink.name}", error)

    if (source := report.source) and source.is_full:
        slowest = max(report.sinks, key=lambda sink: sink.parked, default=None)
        why = f"too much waits for {f'sink {slowest.name}' if slowest else 'a sink'}"
        remedy = "fix that sink"
        if source.dead_bytes > source.waiting_bytes / 2:
            why = "there are too many dead letters"
            remedy = "replay or purge them with `logmq dlq`"
        words = f"reading {source.name} is paused, since {why}; {remedy}"
        setting = "source.max_waiting_bytes"
        yield Bottleneck("source", f"{words}, or raise {setting}", setting)

    is_window_full = report.window.exhausted or report.window.held > report.window.limit * 0.7
    for sink in report.sinks:
        if sink.when_full == "block" and is_window_full and (sink.behind or sink.buffer_full):
            yield _slow_sink(report, sink, 'with when_full = "block" it holds up reading')
    for sink in report.sinks:
        if sink.behind or sink.buffer_full:
            effect = (
                "its entries wait in the broker (Redis)"
                if sink.has_unsent_events
                else "no events wait for it now"
            )
            if sink.when_full == "defer" and report.rates["source_rejected"]:
                effect = "past source.max_waiting_bytes, entries go to that broker's dead letters"
            elif sink.buffered and not sink.buffer_full:
                effect = "its events wait in the disk buffer"
            elif sink.when_full != "defer":
                effect = (
                    "its events are dropped" if sink.when_full == "drop" else "it holds up reading"
                )
            yield _slow_sink(report, sink, effect)
    if report.depth.backlog > (0 if is_window_full else report.batch_size):
        yield from _slow_stages(report, is_window_full)
    for sink in report.sinks:
        if sink.is_failing:
            yield _slow_sink(report, sink, "its events are tried again")
    for sink in report.sinks:
        if sink.saturated and sink.limited_by != "concurrency":
            waiting = sink.waiting + sink.parked + sink.buffered
            yield _slow_sink(report, sink, f"{waiting:,} wait")
        if sink.gathered:
            yield Bottleneck("none", f"none; sink {sink.name} is gathering alerts for a digest")
        if sink.parked:
            error = f" (last error: {sink.last_error})" if sink.last_error else ""
            words = f"sink {sink.name} has entries waiting to be sent again: {sink.parked:,}{error}"
            yield Bottleneck(f"sink {sink.name}", words)
    yield Bottleneck("none", "none; the node is keeping up")


def _slow_sink(report: NodeReport, sink: SinkReport, effect: str) -> Bottleneck:
    cause = f"sink {sink.name}"
    if sink.circuit_open or sink.is_failing:
        return Bottleneck(cause, f"{cause} is failing ({sink.last_error}); {effect}")
    sizing = report.sizings[sink.name]
    if sink.buffer_full:
        advice = Advice("buffer_bytes", "its buffer is full: free the disk or raise buffer_bytes")
    elif sink.limited_by == "rate_limit":
        advice = Advice("rate_limit", "its rate_limit allows no more")
    elif sink.is_paced:
        symptom = "slower replies" if sink.limited_by == "queueing" else sink.limited_by
        advice = Advice(
            None,
            f"it is paced to {sink.limit_words}, since sending more caused {symptom}; "
            "give the sink more capacity, or fewer events",
        )
    elif sizing.when_cpu_bound and _cpu(report, "delivery") > _BUSY:
        advice = sizing.when_cpu_bound
    elif sink.requests < sink.concurrency and sink.sending >= sink.share * _BUSY:
        advice = Advice(
            "flow.window", "its share of the window is all in flight: raise flow.window"
        )
    else:
        advice = sizing.when_slow
    words = f"{cause} takes {sink.rate:,.0f} a second; {effect}; {advice.words}"
    return Bottleneck(cause, words, advice.setting)


def _slow_stages(report: NodeReport, is_window_full: bool) -> Iterator[Bottleneck]:
    if report.window.limit < report.batch_size:
        words = "the window is smaller than a batch, so batches never fill; raise flow.window"
        yield Bottleneck("window", words, "flow.window")
    if report.rates["store_busy_seconds"] > _BUSY * report.served_count:
        words = "the store is always busy; raise batch.size, or use a faster disk or PostgreSQL"
        yield Bottleneck("store", words, "batch.size")
    shards = sum(process.role == "shard" for process in report.processes)
    if _cpu(report, "shard") > _BUSY:
        yield Bottleneck(
            "shards", "the shards use all their CPU; raise procs.shards", "procs.shards"
        )
    # A shard waits for each of its partitions separately.
    queues = max(shards, report.served_count)
    if report.rates["shard_redis_seconds"] > _BUSY * queues:
        words = "Redis is always busy; raise broker.partitions, on a cluster with more servers"
        yield Bottleneck("redis", words, "broker.partitions")
    if report.rates["shard_order_seconds"] > _BUSY * queues:
        yield Bottleneck(
            "nodes", "judging waits for another node, to keep the order; see its status"
        )
    if _cpu(report, "delivery") > _BUSY:
        words = "delivery uses all its CPU; raise procs.delivery or the sinks' batch_lines"
        yield Bottleneck("delivery", words, "procs.delivery")
    for role in ("batcher", "collector"):
        if _cpu(report, role) > _BUSY:
            words = f"a {role} uses a whole core; raise broker.partitions, or add a node"
            yield Bottleneck(role, words, "broker.partitions")
    if _cpu(report, "source") > _BUSY:
        yield Bottleneck("source", "the source uses a whole core; add a node")
    if sum(process.cpu for process in report.processes) > report.cores * 0.6:
        yield Bottleneck("host", "the host's cores are all in use; add cores or a node")
    for sink in report.sinks:
        if sink.saturated and is_window_full:
            yield _slow_sink(report, sink, "it sets the pace")
    if is_window_full:
        by_bytes = report.window.bytes > report.window.byte_limit * 0.7
        setting = "flow.window_bytes" if by_bytes else "flow.window"
        yield Bottleneck("window", f"the window is full; raise {setting}", setting)
    yield Bottleneck("none", f"none; working off a backlog of {report.depth.backlog:,}")


def _cpu(report: NodeReport, role: str) -> float:
    return max((process.cpu for process in report.processes if process.role == role), default=0)
