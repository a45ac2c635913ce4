from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from pipeline.common.hints import hint
from pipeline.common.text import duration, plural
from pipeline.errors import OutageError
from pipeline.telemetry.model import SinkReport, SourceState
from procs.cli import context, output
from procs.cli.options import config_option, json_option
from procs.runtime.node_status import NOT_RUNNING, NodeStatus, Peer, gather_status
from procs.runtime.state_dir import StateDir

SINK_HEADER = ("SINK", "STATE", "SENT/S", "IN FLIGHT", "WAITING", "PARKED", "ON DISK", "DROPPED")


@click.command("status", epilog="Example: logmq status --json | jq .backlog")
@json_option
@config_option
def command(as_json: bool) -> None:
    """Show the backlog, the processes, the sinks, where to publish, and the bottleneck."""
    status = gather_status(
        context.load_settings(only_reports=True),
        context.open_broker,
        lambda: context.load_settings("source", only_reports=True).source,
    )
    if problem := context.settings_problem():
        status.warnings.insert(0, problem)
    if as_json:
        output.write_json([status])
    else:
        output.facts(_facts(status))
        if status.sinks:
            click.echo()
            output.table(SINK_HEADER, map(sink_cells, status.sinks))
    if not status.running and "redis" in status.outages:
        raise OutageError(status.outages["redis"])


def sink_cells(sink: SinkReport) -> tuple[str, ...]:
    numbers = (f"{n:,.0f}" for n in (sink.rate, sink.sending, sink.waiting, sink.parked))
    on_disk = f"{sink.buffered:,}{'+' if sink.buffer_uncounted else ''}"
    return sink.name, sink.state, *numbers, on_disk, f"{sink.dropped:,}"


def describe_source(source: SourceState, is_running: bool) -> str:
    why = f" ({source.why_uncounted})" if source.why_uncounted else ""
    unknown = f"its backlog is unknown{why}"
    parts = [f"{source.backlog:,} messages unread" if source.is_counted else unknown]
    if is_running:
        parts += [
            f"{source.held:,} taken and not yet acked",
            f"{output.size(source.waiting_bytes)} parked or dead-lettered",
        ]
        if source.rejected:
            parts.append(f"{source.rejected:,} rejected since the start")
        if not source.is_taking:
            parts.append("paused")
    return ", ".join(parts)


def _describe_lease(peer: Peer, *, is_stopped: bool) -> str:
    if not peer.alive:
        return "lease ran out"
    # A node that is killed cannot give up its lease, so Redis goes on showing it as alive.
    return f"stopped, but its lease lasts until {peer.lease_ends}" if is_stopped else "alive"


def _facts(status: NodeStatus) -> Iterator[tuple[str, object]]:
    if status.widespread:
        yield "widespread", status.describe_widespread()
    if status.running:
        up = duration(status.uptime or 0)
        yield "service", f"{status.state}, pid {status.pid}, up {up}, version {status.version}"
        yield "folder", status.state_dir
        yield "bottleneck", status.bottleneck
        for error in status.outages.values():
            if error not in status.bottleneck:
                yield "outage", error
    else:
        has_no_other_node = status.bottleneck == NOT_RUNNING
        yield (
            "service",
            f"not running in {status.state_dir}" if has_no_other_node else status.bottleneck,
        )
        if error := status.outages.get("source", ""):
            yield "outage", error
    if status.backlog is not None:
        yield "backlog", f"{status.backlog:,} unread"
        oldest = f"; the oldest unfinished is {duration(status.oldest_age or 0)} old"
        yield "pending", f"{status.pending:,}{oldest if status.oldest_age else ''}"
        yield "dead", f"{status.dead:,}; see `{hint('dlq list')}`" if status.dead else 0
    if rows := status.partitions:
        most = max(rows, key=lambda row: row.backlog or 0)
        longest = f"; partition {most.partition} has the most unread, {most.backlog or 0:,}"
        yield "partitions", f"{len(rows)}{longest if most.backlog else ''}"
    if status.disabled:
        count = plural(status.disabled, "destination")
        yield "disabled", f"{count}; see `{hint('destinations list')}`"
    if source := status.source:
        yield "source", f"{source.name}: {describe_source(source, bool(status.running))}"
    if status.saved is not None:
        yield "saved", f"{status.saved:,}"
    if window := status.window:
        rates = status.rates
        yield (
            "rates",
            f"{rates['entries_saved']:,.0f} saved, {rates['entries_acked']:,.0f} acked a second",
        )
        held = f"{output.size(window.bytes)} of {output.size(window.byte_limit)}"
        yield "window", f"{window.held:,} of {window.limit:,} entries, {held}"
        roles = Counter(process.role for process in reversed(status.processes))
        yield "processes", ", ".join(f"{count} {role}" for role, count in roles.items())
    for sink in status.sinks:
        error = f"; last error: {sink.last_error}" if sink.last_error else ""
        yield "pace", f"{sink.name}: up to {sink.limit_words}, by {sink.limited_by}{error}"
    own_name = status.node or StateDir.at(Path(status.state_dir)).known_node_name()
    for peer in status.nodes:
        is_own = peer.name == own_name
        state = _describe_lease(peer, is_stopped=is_own and not status.running)
        yield "node", f"{peer.name}: {state}{' (this one)' if is_own else ''}"
    addresses = status.publish
    yield "publish", f"stream {addresses['stream']} at {addresses['redis']}"
    if status.partitions:
        stream = addresses["stream"]
        yield (
            "publish",
            f"or each entry's partition, {stream}.0 to {stream}.{len(status.partitions) - 1}",
        )
    yield from (
        ("publish", f"{name} {addresses[name]}") for name in ("http", "tcp") if name in addresses
    )
    yield from (("warning", warning) for warning in status.warnings)
