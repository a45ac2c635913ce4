from typing import Any

import click

from pipeline.common.text import clipped
from pipeline.entry.fields import code_of
from pipeline.entry.times import format_ms
from pipeline.questions import spreadsheet
from pipeline.questions.answers import attempt_json, open_store
from pipeline.questions.parameters import ATTEMPT_FILTERS, as_query
from pipeline.store.interface import Row
from procs.cli import context, output
from procs.cli.options import (
    config_option,
    csv_option,
    json_option,
    limit_option,
    one_format,
    options_for,
)

_HEADER = ("TIME", "STATUS", "TENANT", "DESTINATION", "EVENT", "ATTEMPT", "CODE")


@click.command("logs", epilog="Example: logmq logs --tenant acme --code 5xx --since 15m")
@options_for(*ATTEMPT_FILTERS)
@limit_option
@click.option("--count", is_flag=True, help="Print only the number of matching entries.")
@json_option
@csv_option
@config_option
def command(limit: int | None, count: bool, as_json: bool, as_csv: bool, **filters: Any) -> None:
    """List saved entries, newest attempt first."""
    one_format(json=as_json, csv=as_csv)
    one_format(count=count, csv=as_csv)
    query = as_query(filters)
    with open_store(context.load_settings().mode.store, filters) as store:
        rows = store.search(query, limit)
        if count:
            matches = store.count(query)
            output.write_json([{"count": matches} if as_json else matches])
        elif as_json:
            output.write_lines(map(attempt_json, rows))
        elif as_csv:
            output.write_csv(spreadsheet.ATTEMPT_HEADER, map(spreadsheet.attempt_cells, rows))
        else:
            output.listing(_HEADER, map(_cells, rows), "no entry matches", limit)


def _cells(row: Row) -> tuple[str, ...]:
    status = "failed" if row.failed else "success"
    ids = row.tenant_id, row.destination_id, row.event_id, row.attempt_id
    return format_ms(row.time_us // 1000), status, *ids, clipped(code_of(row.attempt), 60) or "-"
