import time
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import click

from pipeline.broker.connection import Broker
from pipeline.broker.overview import get_overview
from pipeline.broker.stream.resend import resend
from pipeline.common.groups import in_groups
from pipeline.common.text import plural
from pipeline.entry.parsing import entry_key
from pipeline.errors import LogmqError
from pipeline.events.envelope import ATTEMPT_TOPICS
from pipeline.events.routing import Router
from pipeline.flow.work import Event
from pipeline.questions.answers import open_store
from pipeline.questions.parameters import ATTEMPT_FILTERS, Parameter, as_query, text
from pipeline.settings.schema import Settings
from pipeline.store.interface import Row
from pipeline.store.search import ROWS_AT_ONCE
from procs.cli import context, output
from procs.cli.options import config_option, json_option, options_for

# These bound what waits in Redis for the sink, so that a large store cannot fill Redis.
_MAX_WAITING = 100_000
_MAX_WAITING_BYTES = 128 * 2**20
_POLLS_BEFORE_NOTICE = 40  # After this many polls for room, the command says why it is waiting.


@click.command("resend", epilog="Example: logmq resend --sink ops --since 1d")
@options_for(Parameter("sink", text, "NAME", "The sink to send them to."), required=True)
@options_for(*ATTEMPT_FILTERS)
@click.option(
    "--limit", type=click.IntRange(0, 2**62), metavar="N", help="Resend only the newest N entries."
)
@json_option
@config_option
def command(sink: str, limit: int | None, as_json: bool, **filters: Any) -> None:
    """Send saved entries' attempt.* events to one sink again, under the same ids.

    No alert is raised. The running service sends the events, with that sink's usual retries and
    rate limits.
    """
    query = as_query(filters)
    if query.since_us and query.until_us and query.since_us >= query.until_us:
        raise click.UsageError("--since must be before --until, as in --since 2d --until 1d")
    settings = context.load_settings()
    broker = context.open_broker(settings)
    _check_sink(settings, broker, sink)
    router = Router(settings.sinks, settings.deployment_id)
    queued = 0
    skipped = 0
    with open_store(settings.mode.store, filters) as store:
        for rows in in_groups(store.search(query, limit), ROWS_AT_ONCE):
            if events := list(_events(router, rows, sink)):
                _wait_for_room(broker, sink, events, queued)
                resend(broker, events)
            queued += len(events)
            skipped += len(rows) - len(events)
    output.progress()
    if not (queued or skipped):
        output.note("no saved entry matches; check the filters for a typo")
    if as_json:
        output.write_json([{"queued": queued, "skipped": skipped}])
    else:
        left_out = f"; its filters leave out {skipped:,} more" if skipped else ""
        output.say(f"queued {plural(queued, 'event')} for sink {sink}{left_out}")


def _check_sink(settings: Settings, broker: Broker, name: str) -> None:
    if not any(map(context.find_sink(settings, name).takes, ATTEMPT_TOPICS)):
        raise LogmqError(f"sink {name} takes no attempt.* events; see its topics")
    nodes = get_overview(broker).live_nodes().values()
    if nodes and not any(name in node.sinks for node in nodes):
        raise LogmqError(f"no running node has the sink {name} yet; reload first")


def _events(router: Router, rows: Iterable[Row], sink: str) -> Iterator[Event]:
    for row in rows:
        yield from router.events_to_resend(
            row.as_entry(), entry_key(row.tenant_id, row.attempt_id), sink
        )


def _wait_for_room(broker: Broker, sink: str, events: list[Event], queued: int) -> None:
    max_waiting = min(_MAX_WAITING, _MAX_WAITING_BYTES * len(events) // sum(e.size for e in events))
    output.progress(f"{queued:,} queued")
    if queued < max_waiting:
        return
    for polls in count():
        overview = get_overview(broker)
        if (waiting := overview.backlog + overview.parked.get(sink, 0)) < max_waiting:
            return
        if polls == _POLLS_BEFORE_NOTICE:
            output.progress()
            output.note(f"{queued:,} queued; waiting until fewer than {waiting:,} wait in Redis")
            if not overview.live_nodes():
                output.note("no node is running to send them; start one")
        time.sleep(0.25)
