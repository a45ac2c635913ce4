from collections import Counter
from collections.abc import Iterator

import click

from pipeline.errors import UnavailableError
from pipeline.telemetry.model import SinkReport
from procs.cli import context, output
from procs.cli.options import config_option, json_option
from procs.cli.picture import Picture, take_picture

SINK_HEADER = ("SINK", "STATE", "SENT/S", "IN FLIGHT", "WAITING", "PARKED", "ON DISK", "DROPPED")


@click.command("status", epilog="Example: logmq status --json | jq .backlog")
@json_option
@config_option
def command(as_json: bool) -> None:
    """Show the backlog, the processes, the sinks, where to publish, and the bottleneck in words."""
    picture = take_picture(context.load_settings())
    if as_json:
        output.write_json([picture])
    else:
        output.facts(_facts(picture))
        if picture.sinks:
            click.echo()
            output.table(SINK_HEADER, map(sink_cells, picture.sinks))
    if not picture.running and "redis" in picture.outages:
        raise UnavailableError(picture.outages["redis"])


def sink_cells(sink: SinkReport) -> tuple[str, ...]:
    numbers = (sink.rate, sink.sending, sink.waiting, sink.parked, sink.buffered, sink.dropped)
    return sink.name, sink.state, *(f"{number:,.0f}" for number in numbers)


def _facts(picture: Picture) -> Iterator[tuple[str, object]]:
    if picture.running:
        up = output.duration(picture.uptime or 0)
        yield "service", f"{picture.state}, pid {picture.pid}, up {up}, version {picture.version}"
        yield "bottleneck", picture.bottleneck
        for error in picture.outages.values():
            if error not in picture.bottleneck:
                yield "outage", error
    else:
        yield "service", "not running"
    if picture.backlog is not None:
        yield "backlog", f"{picture.backlog:,} unread"
        oldest = f"; the oldest unfinished is {output.duration(picture.oldest_age or 0)} old"
        yield "pending", f"{picture.pending:,}{oldest if picture.oldest_age else ''}"
        yield "dead", f"{picture.dead:,}{'; see `logmq dlq list`' if picture.dead else ''}"
    if picture.saved is not None:
        yield "saved", f"{picture.saved:,}"
    if window := picture.window:
        rates = picture.rates
        yield (
            "rates",
            f"{rates['entries_saved']:,.0f} saved, {rates['entries_acked']:,.0f} acked a second",
        )
        held = f"{output.size(window.bytes)} of {output.size(window.byte_limit)}"
        yield "window", f"{window.held:,} of {window.limit:,} entries, {held}"
        roles = Counter(process.role for process in reversed(picture.processes))
        yield "processes", ", ".join(f"{count} {role}" for role, count in roles.items())
    for peer in picture.nodes:
        state = "alive" if peer.alive else "lease ran out"
        yield "node", f"{peer.name}: {state}{' (this one)' if peer.name == picture.node else ''}"
    doors = picture.publish
    yield "publish", f"stream {doors['stream']} at {doors['redis']}"
    yield from (("publish", f"{name} {doors[name]}") for name in ("http", "tcp") if name in doors)
    yield from (("warning", warning) for warning in picture.warnings)
