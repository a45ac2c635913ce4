import contextlib
from collections.abc import Iterator

import click
from msgspec import Struct

from pipeline.broker import dead_letters
from pipeline.broker.connection import Broker
from pipeline.broker.survey import Inspection, inspect
from pipeline.entry.parsing import entry_key
from pipeline.entry.times import format_ms
from pipeline.errors import LogmqError, UnavailableError
from pipeline.flow.record import Progress
from pipeline.settings.schema import Settings
from pipeline.sinks.buffer.disk import DiskBuffer, buffer_path
from pipeline.store.interface import Query, Row
from pipeline.store.types import open_reader
from procs.cli import context, output
from procs.cli.dlq import Summary, summarise
from procs.cli.options import config_option, json_option, text
from procs.runtime.state_dir import StateDir


class SinkStory(Struct):
    sink: str
    state: str  # done, sending, waiting, buffered or given up
    tries: int
    last_reply: str
    next_try_in: float | None = None


class Story(Struct):
    """The fields of `trace --json`."""

    attempt_id: str
    tenant_id: str
    saved: bool = False
    destination_id: str | None = None
    event_id: str | None = None
    status: str | None = None
    time: str | None = None
    state: str = "unknown"
    alerts: list[str] | None = None  # null if the verdict is no longer recorded
    sinks: list[SinkStory] = []
    dead_letters: list[Summary] = []


_STATES = {
    "acked": "acked: every sink that wanted its events has them, or its buffer does",
    "in flight": "in flight: judged, and with the delivery processes",
    "parked": "pending in the broker, waiting for a sink",
    "dead": "dead-lettered; `logmq dlq replay` tries it again",
    "no record": "acked more than broker.dedup_ttl ago, or about to be judged",
    "unknown": "unknown: Redis cannot be read",
}


@click.command("trace", epilog="Example: logmq trace att_1")
@click.argument("attempt_id", type=text)
@click.option("--tenant", type=text, metavar="ID", help="Only this tenant's attempt of that id.")
@json_option
@config_option
def command(attempt_id: str, tenant: str | None, as_json: bool) -> None:
    """Tell one attempt's story: saved, verdict, each sink's tries and last reply, dead letter."""
    settings = context.load_settings()
    with contextlib.closing(open_reader(settings.store_url)) as store:
        rows = store.search(Query(tenant_id=tenant, attempt_id=attempt_id))
        stories = {row.tenant_id: _begin(row) for row in rows}
    for story in stories.values():
        story.sinks += _buffered(settings, story)
    try:
        _add_broker(context.open_broker(settings), stories, attempt_id, tenant)
    except UnavailableError:
        _print(list(stories.values()), as_json)  # What the store knows is still worth having.
        raise
    if not stories:
        raise LogmqError(
            f"attempt {attempt_id} is neither saved nor a dead letter; it may be unread "
            "(see `logmq status`), or past store.retention_days"
        )
    _print(list(stories.values()), as_json)


def _begin(row: Row) -> Story:
    status, time = "failed" if row.failed else "success", format_ms(row.time_us // 1000)
    return Story(
        row.attempt_id, row.tenant_id, True, row.destination_id, row.event_id, status, time
    )


def _buffered(settings: Settings, story: Story) -> Iterator[SinkStory]:
    for sink in settings.sinks:
        path = buffer_path(StateDir(settings).buffers, sink.name)
        if path.exists():
            with contextlib.closing(DiskBuffer(path, create=False)) as buffer:
                for event in buffer.with_key(entry_key(story.tenant_id, story.attempt_id))[:1]:
                    yield SinkStory(sink.name, "buffered", event.tries, event.reply)


def _add_broker(
    broker: Broker, stories: dict[str, Story], attempt_id: str, tenant: str | None
) -> None:
    for letter in map(summarise, dead_letters.scan(broker)):
        if letter.attempt_id == attempt_id and tenant in (None, letter.tenant_id):
            owner = letter.tenant_id or ""
            stories.setdefault(owner, Story(attempt_id, owner)).dead_letters.append(letter)
    for story in stories.values():
        if found := inspect(broker, entry_key(story.tenant_id, attempt_id)):
            _add_record(story, found)
        else:
            story.state = "dead" if story.dead_letters else "no record"


def _add_record(story: Story, found: Inspection) -> None:
    record = found.record
    if record.id is None:
        story.state = "dead"
    elif record.done or found.ttl >= 0:
        story.state = "acked"
    else:
        story.state = "parked" if record.parked else "in flight"
    story.alerts = [alert.kind.topic for alert in record.verdict]
    buffered = {sink.sink for sink in story.sinks}
    for name, progress in sorted(record.sinks.items()):
        if name not in buffered:
            wait = found.waits.get(name)
            state = "done" if story.state == "acked" else _sink_state(progress, wait)
            seconds = None if wait is None else wait / 1000
            story.sinks.append(SinkStory(name, state, progress.tries, progress.reply, seconds))


def _sink_state(progress: Progress, wait: int | None) -> str:
    if progress.given_up:
        return "given up"
    if not progress.owed:
        return "done"
    return "sending" if wait is None else "waiting"


def _print(stories: list[Story], as_json: bool) -> None:
    if as_json:
        output.write_json(stories)
        return
    for index, story in enumerate(stories):
        if index:
            click.echo()
        output.facts(_facts(story))


def _facts(story: Story) -> Iterator[tuple[str, object]]:
    yield "attempt", f"{story.attempt_id} of tenant {story.tenant_id or '(none)'}"
    if story.saved:
        what = f"event {story.event_id} to destination {story.destination_id}"
        yield "saved", f"{story.status} at {story.time}, {what}"
    else:
        yield "saved", "no"
    if story.alerts is not None:
        yield "verdict", ", ".join(story.alerts) or "no alert"
    yield "state", _STATES[story.state]
    for sink in story.sinks:
        details = [sink.state, output.plural(sink.tries, "failed try", "failed tries")]
        if sink.last_reply:
            details.append(f"last reply: {sink.last_reply}")
        if sink.next_try_in is not None:
            wait = sink.next_try_in
            details.append(f"next try in {output.duration(wait)}" if wait else "next try is due")
        yield "sink", f"{sink.sink}: {'; '.join(details)}"
    for letter in story.dead_letters:
        yield "dead letter", f"{letter.id}: {letter.reason}"
