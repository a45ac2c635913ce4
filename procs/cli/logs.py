import contextlib
import sys
from datetime import datetime, timedelta

import click

from pipeline.entry.times import EPOCH, format_ms, format_us
from pipeline.store.interface import Query, Row
from pipeline.store.types import open_reader
from procs.cli import context, output
from procs.cli.options import config_option, json_option, moment, text

_SCREENFUL = 40


@click.command("logs", epilog="Example: logmq logs --tenant acme --status failed --since 15m")
@click.option("--tenant", type=text, metavar="ID", help="Only this tenant's.")
@click.option("--destination", type=text, metavar="ID", help="Only this destination's.")
@click.option("--event", type=text, metavar="ID", help="Only this event's.")
@click.option("--status", type=click.Choice(["success", "failed"], case_sensitive=False))
@click.option("--since", type=moment, metavar="WHEN", help="15m, 2h, 7d, or a date or time (UTC).")
@click.option("--until", type=moment, metavar="WHEN", help="Before this moment.")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    help=f"At most this many; 0 for all.  [default: all, or {_SCREENFUL} in a table on a terminal]",
)
@click.option("--count", is_flag=True, help="Print only how many match.")
@json_option
@config_option
def command(
    tenant: str | None,
    destination: str | None,
    event: str | None,
    status: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
    count: bool,
    as_json: bool,
) -> None:
    """List saved entries, newest attempt first."""
    query = Query(
        tenant_id=tenant,
        destination_id=destination,
        event_id=event,
        failed=None if status is None else status == "failed",
        since_us=_microseconds(since),
        until_us=_microseconds(until),
    )
    with contextlib.closing(open_reader(context.load_settings().store_url)) as store:
        if count:
            matches = store.count(query)
            output.write_json([{"count": matches} if as_json else matches])
        elif as_json:
            output.write_lines(map(_as_json, store.search(query, limit)))
        elif limit is None and sys.stdout.isatty():
            newest = list(store.search(query, _SCREENFUL + 1))
            output.table(_HEADER, map(_cells, newest[:_SCREENFUL]), "no entry matches")
            if len(newest) > _SCREENFUL:
                output.note("there are more; --limit 0 lists all")
        else:
            output.table(_HEADER, map(_cells, store.search(query, limit)), "no entry matches")


_HEADER = ("TIME", "STATUS", "TENANT", "DESTINATION", "EVENT", "ATTEMPT")


def _as_json(row: Row) -> bytes:
    time = format_us(row.time_us).encode()
    return b'{"event":%b,"attempt":%b,"time":"%b"}' % (row.event, row.attempt, time)


def _cells(row: Row) -> tuple[str, ...]:
    status = "failed" if row.failed else "success"
    ids = row.tenant_id, row.destination_id, row.event_id, row.attempt_id
    return format_ms(row.time_us // 1000), status, *ids


def _microseconds(when: datetime | None) -> int | None:
    return None if when is None else (when - EPOCH) // timedelta(microseconds=1)
