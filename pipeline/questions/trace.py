"""Finds out what happened to one attempt."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.health.silences import Silences
from pipeline.broker.records import Inspection, inspect
from pipeline.broker.stream.dead_letters import DeadLetter
from pipeline.entry.fields import code_of, reply_of
from pipeline.entry.parsing import destination_key, entry_key
from pipeline.entry.times import format_ms, parse_ns
from pipeline.flow.record import Progress
from pipeline.questions.dead_letters import Summary, summarise
from pipeline.settings.schema import Settings
from pipeline.sinks.buffer.disk import DiskBuffer, buffer_path
from pipeline.store.interface import Row

STATES = {
    "acked": "acked: each sink has accepted, buffered or dropped the events that it wanted",
    "in flight": "in flight: judged, and with the delivery processes",
    "parked": "pending in Redis, waiting for a sink",
    "dead": "dead-lettered",
    "replayed": "replayed from the dead letters, and waiting on the stream",
    "purged": "purged from the dead letters; the sinks that gave up never got it",
    "rejected": "rejected to the source's broker, since source.max_waiting_bytes was exceeded",
    "no record": (
        "no record in Redis; either logmq has yet to judge it, or it was finished and its record "
        "has expired (that takes broker.dedup_ttl)"
    ),
    "unknown": "unknown: Redis cannot be read",
}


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


def trace_of_row(row: Row, settings: Settings, buffers: Path) -> Trace:
    """Starts a trace with the saved row, and with the disk buffers in that folder."""
    trace = Trace(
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
    trace.sinks = list(_buffered(settings, buffers, trace))
    return trace


def _buffered(settings: Settings, buffers: Path, trace: Trace) -> Iterator[SinkTrace]:
    for sink in settings.sinks:
        path = buffer_path(buffers, sink.name)
        if path.exists():
            with contextlib.closing(DiskBuffer(path, create=False)) as buffer:
                for event in buffer.with_key(entry_key(trace.tenant_id, trace.attempt_id))[:1]:
                    yield SinkTrace(sink.name, "buffered", event.tries, event.reply)


def add_broker(
    broker: Broker,
    traces: dict[str, Trace],
    attempt_id: str,
    tenant: str | None,
    dead_letters: Iterable[DeadLetter],
) -> None:
    """Adds what Redis knows to each tenant's trace, and a trace for an unsaved dead letter."""
    for dead_letter in map(summarise, dead_letters):
        if dead_letter.attempt_id == attempt_id and tenant in (None, dead_letter.tenant_id):
            owner = dead_letter.tenant_id or ""
            traces.setdefault(owner, Trace(attempt_id, owner)).dead_letters.append(dead_letter)
    for trace in traces.values():
        named_by = trace if trace.saved else trace.dead_letters[0]
        home = broker.home_of(destination_key(trace.tenant_id, named_by.destination_id or ""))
        if found := inspect(home, entry_key(trace.tenant_id, attempt_id)):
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
