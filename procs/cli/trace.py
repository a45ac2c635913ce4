import contextlib
from collections.abc import Iterator

import click

from pipeline.broker.stream import dead_letters
from pipeline.common.hints import hint
from pipeline.common.text import clipped, duration, plural
from pipeline.errors import LogmqError, OutageError
from pipeline.flow.work import GATHERED
from pipeline.questions.parameters import text
from pipeline.questions.trace import STATES, Trace, add_broker, trace_of_row
from pipeline.store.interface import Query
from procs.cli import context, output
from procs.cli.options import config_option, json_option
from procs.runtime.state_dir import StateDir

_REPLY_BYTES = 500


@click.command("trace", epilog="Example: logmq trace att_1")
@click.argument("attempt_id", type=text)
@click.option("--tenant", type=text, metavar="ID", help="Show only this tenant's attempt.")
@json_option
@config_option
def command(attempt_id: str, tenant: str | None, as_json: bool) -> None:
    """Show what happened to one attempt: its row, alerts, tries at each sink and dead letters."""
    settings = context.load_settings()
    with contextlib.closing(settings.mode.store.open_reader()) as store:
        rows = store.search(Query(tenant_id=tenant, attempt_id=attempt_id))
        buffers = StateDir(settings).buffers
        traces = {row.tenant_id: trace_of_row(row, settings, buffers) for row in rows}
    try:
        broker = context.open_broker(settings)
        add_broker(broker, traces, attempt_id, tenant, dead_letters.scan(broker))
    except OutageError:
        # Redis is unreachable, but what the store knows is still worth printing.
        _print(list(traces.values()), as_json)
        raise
    if not traces:
        where = f", on the stream or in {settings.source.name}" if settings.source.url else ""
        raise LogmqError(
            f"attempt {attempt_id} is neither saved nor a dead letter; it may be unread{where} "
            f"(see `{hint('status')}`), or past store.retention_days"
        )
    _print(list(traces.values()), as_json)


def _print(traces: list[Trace], as_json: bool) -> None:
    if as_json:
        output.write_json(traces)
        return
    for index, trace in enumerate(traces):
        if index:
            click.echo()
        output.facts(_facts(trace))


def _facts(trace: Trace) -> Iterator[tuple[str, object]]:
    yield "attempt", f"{trace.attempt_id} of tenant {trace.tenant_id or '(none)'}"
    if trace.saved:
        what = f"event {trace.event_id} to destination {trace.destination_id}"
        yield "saved", f"{trace.status} at {trace.time}, {what}"
        if answer := ": ".join(filter(None, (trace.code, trace.reply))):
            yield "reply", clipped(answer, _REPLY_BYTES)
    else:
        yield "saved", "no"
    if trace.alerts is not None:
        yield "verdict", ", ".join(trace.alerts) or "no alert"
    if trace.silence:
        yield (
            "silence",
            f"{trace.silence} covered this failure: no alert was raised, and nothing disabled",
        )
    replay = hint("dlq replay", *(dead_letter.id for dead_letter in trace.dead_letters))
    advice = f"; `{replay}` tries it again" if trace.state == "dead" else ""
    yield "state", STATES[trace.state] + advice
    for sink in trace.sinks:
        details = [sink.state, plural(sink.tries, "failed try", "failed tries")]
        if sink.last_reply == GATHERED:
            details.append("gathered for a digest")
        elif sink.last_reply:
            details.append(f"last reply: {sink.last_reply}")
        if sink.next_try_in is not None:
            wait = sink.next_try_in
            details.append(f"next try in {duration(wait)}" if wait else "next try is due")
        yield "sink", f"{sink.sink}: {'; '.join(details)}"
    for dead_letter in trace.dead_letters:
        yield "dead letter", f"{dead_letter.id}: {dead_letter.reason}"
