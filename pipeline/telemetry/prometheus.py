"""A node's report as Prometheus metrics."""

import math
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from pipeline.flow.work import FALLEN_BEHIND
from pipeline.telemetry.model import COUNTERS, NodeReport, SinkReport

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
# Prometheus sees no increase in a series that first appears at 1, so the counters that alerts watch
# start at 0.
_ROLES = ("batcher", "shard", "delivery", "collector", "intake", "source", "api", "redis")


def families(report: NodeReport) -> Iterator[Metric]:
    yield from _counters(report)
    depth = report.depth
    window = report.window
    for name, text, value in (
        ("ready", "1 if every stage is running.", report.state == "ready"),
        ("backlog_entries", "Entries that no node has read.", depth.backlog),
        ("pending_entries", "Entries read by any node and not yet acked.", depth.pending),
        ("dead_entries", "Dead letters that wait for an operator.", depth.dead),
        ("oldest_entry_age_seconds", "Age of the oldest unfinished entry.", depth.oldest_age),
        ("window_entries", "Entries in the window.", window.held),
        ("window_limit_entries", "The most entries that the window holds.", window.limit),
        ("window_bytes", "Bytes in the window.", window.bytes),
    ):
        yield GaugeMetricFamily(f"logmq_{name}", text, value)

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
    totals: dict[tuple[str, ...], float] = {("restarts", role): 0 for role in _ROLES}
    for sink in report.sinks:
        totals |= {(name, sink.name): 0 for name in COUNTERS if COUNTERS[name][1] == ("sink",)}
        totals |= {("sink_dropped", sink.name, reason): 0 for reason in FALLEN_BEHIND}
    totals |= {(name,): 0 for name, (_, labels) in COUNTERS.items() if not labels}
    totals |= {("intake_dropped", protocol, "max_backlog"): 0 for protocol in ("http", "tcp")}
    totals |= dict(report.totals)
    for name, (text, labels) in COUNTERS.items():
        counter = CounterMetricFamily(f"logmq_{name}", text, labels=labels)
        for key, value in totals.items():
            if key[0] == name:
                counter.add_metric(key[1:], value)
        yield counter
