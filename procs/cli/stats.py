from itertools import islice
from typing import Any

import click

from pipeline.questions import answers
from pipeline.questions.parameters import ATTEMPT_FILTERS, BY, as_query
from pipeline.store.interface import Grouping
from procs.cli import context, output
from procs.cli.options import (
    config_option,
    csv_option,
    json_option,
    limit_option,
    one_format,
    options_for,
)


@click.command("stats", epilog="Example: logmq stats --by destination --since 1d --limit 10")
@options_for(BY, required=True)
@options_for(*ATTEMPT_FILTERS)
@limit_option
@json_option
@csv_option
@config_option
def command(by: Grouping, limit: int | None, as_json: bool, as_csv: bool, **filters: Any) -> None:
    """Count attempts and failures in groups: those with most failures first, or in time order."""
    one_format(json=as_json, csv=as_csv)
    with answers.open_store(context.load_settings().mode.store, filters) as store:
        rows = islice(answers.stats(store, as_query(filters), by), limit or None)
    keys = answers.STAT_KEYS[by]
    if as_json:
        output.write_json(rows)
    elif as_csv:
        output.write_csv(keys + answers.STAT_COUNTS, (row.values() for row in rows))
    else:
        header = [key.removesuffix("_id").upper() for key in keys] + ["ATTEMPTS", "FAILED", "RATE"]
        cells = (
            [
                *(row[key] or "-" for key in keys),
                f"{row['attempts']:,}",
                f"{row['failed']:,}",
                f"{row['failure_rate']}%",
            ]
            for row in rows
        )
        output.listing(header, cells, "no entry matches", limit)
