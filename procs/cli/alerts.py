from collections.abc import Iterable
from itertools import islice
from typing import Any

import click

from pipeline.broker.health.history import RaisedAlert
from pipeline.questions import answers
from pipeline.questions.parameters import ALERT_FILTERS
from procs.cli import context, output
from procs.cli.options import config_option, json_option, limit_option, options_for

_HEADER = ("TIME", "ALERT", "TENANT", "DESTINATION", "ATTEMPT")


@click.command("alerts", epilog="Example: logmq alerts --since 12h")
@options_for(*ALERT_FILTERS)
@limit_option
@json_option
@config_option
def command(limit: int | None, as_json: bool, **filters: Any) -> None:
    """List the alerts that were raised, newest first. The latest 100,000 are kept."""
    broker = context.open_broker(context.load_settings())
    found = (alert for _, alert in answers.alerts(broker, filters))
    if as_json:
        output.write_json(islice(found, limit or None))
        return
    list_alerts(found, "no alert matches", limit)


def list_alerts(found: Iterable[RaisedAlert], if_empty: str, limit: int | None) -> None:
    rows = ((a.time, a.topic, a.tenant_id, a.destination_id, a.attempt_id) for a in found)
    output.listing(_HEADER, rows, if_empty, limit)
