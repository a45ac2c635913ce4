import sys

import click

from pipeline.common.text import plural
from pipeline.errors import LogmqError, OutageError
from pipeline.questions.parameters import text
from procs.cli import context, output
from procs.cli.erasing import TenantErasing
from procs.cli.options import config_option, json_option


@click.group("tenants", epilog="Example: logmq tenants erase acme")
@config_option
def command() -> None:
    """Erase a tenant's data."""


@command.command("erase", epilog="Example: logmq tenants erase acme --yes")
@click.argument("tenant", type=text)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option(
    "--vacuum",
    is_flag=True,
    help="Rewrite even a large SQLite file, to clear deleted data from it. Saving waits meanwhile.",
)
@json_option
@config_option
def erase(tenant: str, yes: bool, vacuum: bool, as_json: bool) -> None:
    """Permanently remove a tenant's rows, state, alerts, dead letters and waiting entries.

    Entries that are published afterwards are handled as those of a new tenant. It is safe to run
    the command again.
    """
    settings = context.load_settings()
    if not yes:
        if not sys.stdin.isatty():
            raise LogmqError(
                "erasing cannot be undone, and there is no terminal to ask on; add --yes"
            )
        click.confirm(f"Erase all of logmq's data for tenant {tenant!r}?", abort=True, err=True)
    erasing = TenantErasing(settings, tenant, vacuum=vacuum)
    erasing.run()
    output.progress()
    if as_json:
        output.write_json([erasing.counts | {"not_reached": erasing.not_reached}])
    else:
        counts = ", ".join(_counted(n, kind) for kind, n in erasing.counts.items() if n)
        nothing = f"found nothing of tenant {tenant!r} to erase"
        output.say(f"erased of tenant {tenant!r}: {counts}" if counts else nothing)
        for place in erasing.not_reached:
            output.say(f"not reached: {place}")
    if erasing.outage:
        raise OutageError(f"the erasing is not complete, so run it again: {erasing.outage}")


def _counted(count: int, kind: str) -> str:
    many = kind.replace("_", " ")
    return plural(count, many.replace("entries", "entry").removesuffix("s"), many)
