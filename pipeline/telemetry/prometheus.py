"""A node's report as Prometheus metrics."""

import math
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from pipeline.alerts.verdict import KINDS
from pipeline.erasure.scope import ERASED
from pipeline.flow.work import FALLEN_BEHIND, GATHERED
from pipeline.telemetry.model import COUNTERS, CounterKey, Depth, NodeReport, SinkReport

_SINK_GAUGES: dict[str, tuple[str, Callable[[SinkReport], float]]] = {
    "waiting_events": ("Events in memory, not yet sent.", lambda sink: sink.waiting),
    "open_requests": ("Requests in flight.", lambda sink: sink.requests),
    "request_limit": ("Requests in flight that pacing allows.", lambda sink: sink.limit),
    "rate_limit": (
        "Requests a second that pacing allows; 0 if there is no limit.",
        lambda sink: sink.rate_limit or 0,
    ),
    "parked_entries": ("Entries that wait in the broker for a retry.", lambda sink: sink.parked),
    "behind": ("1 if the sink has fallen behind.", lambda sink: sink.behind),
    "circuit_open": (
        "1 if the sink is failing, and is sent only probes.",
        lambda sink: sink.circuit_open,
    ),
    "buffered_events": ("Events in the disk buffer.", lambda sink: sink.buffered),
    "buffer_bytes": ("Space used in the disk buffer.", lambda sink: sink.buffer_bytes),
    "buffer_full": ("1 if the disk buffer is full.", lambda sink: sink.buffer_full),
}
_ROLES = (
    "batcher",
    "shard",
    "delivery",
    "collector",
    "intake",
    "source",
    "api",
    "metrics",
    "redis",
)
_PROTOCOLS = ("http", "tcp")
_REFUSALS = {
    "http": (
        "invalid",
        "max_backlog",
        "max_connections",
        "stalled",
        "token",
        "too_large",
        "unavailable",
    ),
    "tcp": ("invalid", "max_connections", "stalled"),
}
# Prometheus sees no increase in a series that first appears at 1, so each starts at 0.
_KNOWN_KEYS: list[CounterKey] = [
    *((name,) for name, (_, labels) in COUNTERS.items() if not labels),
    *(("restarts", role) for role in _ROLES),
    *(("attempts", status) for status in ("success", "failed")),
    *(("alerts", kind.topic) for kind in KINDS),
    *(("intake_accepted", protocol) for protocol in _PROTOCOLS),
    *(("intake_dropped", protocol, "max_backlog") for protocol in _PROTOCOLS),
    *(("intake_refused", protocol, why) for protocol in _PROTOCOLS for why in _REFUSALS[protocol]),
    *(("api_requests", str(status)) for status in (200, 204, 400, 401, 403, 404, 429, 500, 503)),
]


def families(report: NodeReport) -> Iterator[Metric]:
    yield from _counters(report)
    depth = report.depth
    window = report.window
    disabled = math.nan if depth.disabled is None and depth.at else depth.disabled or 0
    for name, text, value in (
        ("ready", "1 if every stage is running.", report.state == "ready"),
        ("backlog_entries", "Entries that no node has read.", depth.backlog),
        ("pending_entries", "Entries read by any node and not yet acked.", depth.pending),
        ("dead_entries", "Dead letters that wait for an operator.", depth.dead),
        ("oldest_entry_age_seconds", "Age of the oldest unfinished entry.", depth.oldest_age),
        ("destinations_disabled", "Destinations that are disabled.", disabled),
        ("widespread", "1 during a widespread failure.", depth.is_widespread),
        ("window_entries", "Entries in the window.", window.held),
        ("window_limit_entries", "The most entries that the window holds.", window.limit),
        ("window_bytes", "Bytes in the window.", window.bytes),
    ):
        yield GaugeMetricFamily(f"logmq_{name}", text, value)

    if report.partitions:
        yield from _partition_gauges(report.partitions)
    up = GaugeMetricFamily("logmq_dependency_up", "0 during an outage.", labels=["dependency"])
    dependencies = ("redis", "store", "source") if report.source else ("redis", "store")
    for dependency in dependencies:
        up.add_metric([dependency], dependency not in report.outages)
    yield up
    if source := report.source:
        backlog = source.backlog if source.is_counted else math.nan
        for name, text, value in (
            ("backlog_messages", "Messages that wait in the source's queue.", backlog),
            ("held_messages", "Messages taken from the queue and not yet acked.", source.held),
            (
                "waiting_bytes",
                "Bytes that count toward source.max_waiting_bytes.",
                source.waiting_bytes,
            ),
            ("taking", "1 unless the source is paused.", source.is_taking),
        ):
            yield GaugeMetricFamily(f"logmq_source_{name}", text, value)
    for name, (text, read) in _SINK_GAUGES.items():
        gauge = GaugeMetricFamily(f"logmq_sink_{name}", text, labels=["sink"])
        for sink in report.sinks:
            gauge.add_metric([sink.name], read(sink))
        yield gauge


def _counters(report: NodeReport) -> Iterator[Metric]:
    totals: dict[CounterKey, float] = dict.fromkeys(_KNOWN_KEYS, 0)
    for sink in report.sinks:
        totals |= {(name, sink.name): 0 for name in COUNTERS if COUNTERS[name][1] == ("sink",)}
        totals |= {("sink_dropped", sink.name, why): 0 for why in (*FALLEN_BEHIND, ERASED.reply)}
        totals |= {
            ("sink_deferred", sink.name, why): 0 for why in (*FALLEN_BEHIND, GATHERED, "stopping")
        }
    totals |= dict(report.totals)
    for name, (text, labels) in COUNTERS.items():
        counter = CounterMetricFamily(f"logmq_{name}", text, labels=labels)
        for key, value in totals.items():
            if key[0] == name:
                counter.add_metric(key[1:], value)
        yield counter


def _partition_gauges(depths: Mapping[int, Depth]) -> Iterator[Metric]:
    for name, text, field in (
        ("backlog_entries", "Entries of one partition that no node has read.", "backlog"),
        ("nodes", "Running nodes that serve one partition.", "node_count"),
    ):
        gauge = GaugeMetricFamily(f"logmq_partition_{name}", text, labels=["partition"])
        for partition, depth in depths.items():
            gauge.add_metric([str(partition)], getattr(depth, field))
        yield gauge
