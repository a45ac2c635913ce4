import contextlib
from collections.abc import Iterator

import click
from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.health.silences import Silences
from pipeline.broker.records import Inspection, inspect
from pipeline.broker.stream import dead_letters
from pipeline.common.hints import hint
from pipeline.common.text import clipped, duration
from pipeline.entry.fields import code_of, reply_of
from pipeline.entry.parsing import entry_key
from pipeline.entry.times import format_ms, parse_ns
from pipeline.errors import LogmqError, OutageError
from pipeline.flow.record import Progress
from pipeline.flow.work import GATHERED
from pipeline.questions.parameters import text
from pipeline.settings.schema import Settings
from pipeline.sinks.buffer.disk import DiskBuffer, buffer_path
from pipeline.store.interface import Query, Row
from procs.cli import context, output
from procs.cli.dlq import Summary, summarise
from procs.cli.options import config_option, json_option
from procs.runtime.state_dir import StateDir


class SinkTrace(Struct):
    sink: str
    state: str  # The state is "done", "sending", "waiting", "buffered" or "given up".
    tries: int
    last_reply: str
    next_try_in: float | None = None


class Trace(Struct):
    """The fields of `trace --json`."""

    attempt_id: str
    tenant_id: str
    saved: bool = False
    destination_id: str | None = None
    event_id: str | None = None
    status: str | None = None
    time: str | None = None
    code: str | None = None
    reply: str | None = None
    state: str = "unknown"
    alerts: list[str] | None = None  # This is null if the verdict is no longer recorded.
    silence: str | None = None  # The silence with this id kept the attempt from raising alerts.
    sinks: list[SinkTrace] = []
    dead_letters: list[Summary] = []


_REPLY_BYTES = 500
_STATES = {
    "acked": "acked: each sink has accepted, buffered or dropped the events that it wanted",
    "in flight": "in flight: judged, and with the delivery processes",
    "parked": "pending in Redis, waiting for a sink",
    "dead": "dead-lettered; `{replay}` tries it again",
    "replayed": "replayed from the dead letters, and waiting on the stream",
    "purged": "purged from the dead letters; the sinks that gave up never got it",
    "rejected": "rejected to the source's broker, since source.max_waiting_bytes was exceeded",
    "no record": (
        "no record in Redis; either logmq has yet to judge it, or it was finished and its record "
        "has expired (that takes broker.dedup_ttl)"
    ),
    "unknown": "unknown: Redis cannot be read",
}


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
        traces = {row.tenant_id: _trace_of_row(row) for row in rows}
    for trace in traces.values():
        trace.sinks += _buffered(settings, trace)
    try:
        _add_broker(context.open_broker(settings), traces, attempt_id, tenant)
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


def _trace_of_row(row: Row) -> Trace:
    return Trace(
        attempt_id=row.attempt_id,
        tenant_id=row.tenant_id,
        saved=True,
        destination_id=row.destination_id,
        event_id=row.event_id,
        status="failed" if row.failed else "success",
        time=format_ms(row.time_us // 1000),
        code=code_of(row.attempt),
        reply=reply_of(row.attempt),
    )


def _buffered(settings: Settings, trace: Trace) -> Iterator[SinkTrace]:
    for sink in settings.sinks:
        path = buffer_path(StateDir(settings).buffers, sink.name)
        if path.exists():
            with contextlib.closing(DiskBuffer(path, create=False)) as buffer:
                for event in buffer.with_key(entry_key(trace.tenant_id, trace.attempt_id))[:1]:
                    yield SinkTrace(sink.name, "buffered", event.tries, event.reply)


def _add_broker(
    broker: Broker, traces: dict[str, Trace], attempt_id: str, tenant: str | None
) -> None:
    for dead_letter in map(summarise, dead_letters.scan(broker)):
        if dead_letter.attempt_id == attempt_id and tenant in (None, dead_letter.tenant_id):
            owner = dead_letter.tenant_id or ""
            traces.setdefault(owner, Trace(attempt_id, owner)).dead_letters.append(dead_letter)
    for trace in traces.values():
        if found := inspect(broker, entry_key(trace.tenant_id, attempt_id)):
            _add_record(trace, found)
        else:
            trace.state = "dead" if trace.dead_letters else "no record"
            trace.silence = _silence_when_made(broker, trace)


def _silence_when_made(broker: Broker, trace: Trace) -> str | None:
    """Returns the id of a silence that covered a failed attempt at the time that it was made."""
    if not (trace.status == "failed" and trace.destination_id and trace.time):
        return None
    made_ms = parse_ns(trace.time) // 10**6
    found = Silences(broker).covering(trace.tenant_id, trace.destination_id, made_ms)
    return found.id if found else None


def _add_record(trace: Trace, found: Inspection) -> None:
    record = found.record
    if record.id is None and record.rejected:
        trace.state = "rejected"
    elif record.id is None:
        # Once its dead letters are gone, a record starts to expire, unless a replay needs it.
        trace.state = "dead" if record.letters else "purged" if found.ttl_ms >= 0 else "replayed"
    elif record.done or found.ttl_ms >= 0:
        trace.state = "acked"
    else:
        trace.state = "parked" if record.parked else "in flight"
    trace.alerts = [alert.kind.topic for alert in record.verdict]
    trace.silence = record.silence
    buffered = {sink.sink for sink in trace.sinks}
    dead_lettered_sinks = {dead_letter.sink for dead_letter in trace.dead_letters}
    for name, progress in sorted(record.sinks.items()):
        if name not in buffered:
            wait = found.next_tries_ms.get(name)
            state = "done" if trace.state == "acked" else _sink_state(progress, wait)
            if record.rejected and progress.owed:
                state = "given up"
            if state == "done" and name in dead_lettered_sinks:
                # Only the sink's buffer accepted the event, and the dead letter is shown instead.
                continue
            seconds = None if wait is None else wait / 1000
            trace.sinks.append(
                SinkTrace(
                    sink=name,
                    state=state,
                    tries=progress.tries,
                    last_reply=progress.reply,
                    next_try_in=seconds,
                )
            )


def _sink_state(progress: Progress, wait: int | None) -> str:
    if progress.given_up:
        return "given up"
    if not progress.owed:
        return "done"
    return "sending" if wait is None else "waiting"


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
    yield "state", _STATES[trace.state].format(replay=replay)
    for sink in trace.sinks:
        details = [sink.state, output.plural(sink.tries, "failed try", "failed tries")]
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
