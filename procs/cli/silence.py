import contextlib

import click

from pipeline.broker.health.silences import Silence, Silences
from pipeline.common.hints import hint
from pipeline.errors import LogmqError, OutageError
from pipeline.questions.moments import positive_duration
from pipeline.questions.parameters import DESTINATION, TENANT, text
from procs.cli import context, output
from procs.cli.options import config_option, json_option, options_for


@click.group("silence", epilog="Example: logmq silence add --tenant acme --for 2h")
@config_option
def command() -> None:
    """Silence alerts. A silenced failure still counts, but raises no alert and disables nothing."""


@command.command("add", epilog="Example: logmq silence add --tenant acme --for 2h")
@options_for(TENANT._replace(help="The tenant to silence."))
@options_for(DESTINATION._replace(help="Silence only this destination of the tenant."))
@click.option("--all", "is_all", is_flag=True, help="Silence every tenant.")
@click.option(
    "--for",
    "seconds",
    type=positive_duration,
    required=True,
    metavar="TIME",
    help="How long the silence lasts, such as 15m, 2h or 7d.",
)
@json_option
@config_option
def add(
    tenant: str | None, destination: str | None, is_all: bool, seconds: float, as_json: bool
) -> None:
    """Silence a tenant, one of its destinations, or everyone."""
    if is_all and (tenant, destination) != (None, None):
        raise click.UsageError("--all goes with neither --tenant nor --destination")
    if not is_all and tenant in (None, "*"):
        raise click.UsageError("name one tenant's id with --tenant, or silence everyone with --all")
    if destination == "*":
        raise click.UsageError(
            "--destination is one id; leave it out to silence all of the tenant's"
        )
    settings = context.load_settings()
    broker = context.open_broker(settings)
    destinations = settings.mode.open_destinations(broker)
    destinations.check_ids(tenant or "", "any" if destination is None else destination)
    silence = Silences(broker).add(tenant, destination, seconds)
    if as_json:
        output.write_json([silence])
    else:
        output.say(f"silenced {_scope(silence)} until {silence.until}; its id is {silence.id}")
    with contextlib.suppress(OutageError):  # A partition that is down costs only the warning.
        if tenant is not None and not destinations.knows(tenant, destination):
            output.note(f"warning: logmq has seen no attempt of {_scope(silence)}; is that a typo?")


@command.command("list", epilog="Example: logmq silence list")
@json_option
@config_option
def list_silences(as_json: bool) -> None:
    """List the silences that have not ended."""
    found = Silences(context.open_broker(context.load_settings())).active()
    if as_json:
        output.write_json(found)
        return
    rows = (
        (
            s.id,
            "(all)" if s.tenant_id is None else s.tenant_id,
            s.destination_id or "(all)",
            s.until,
        )
        for s in found
    )
    output.table(("ID", "TENANT", "DESTINATION", "UNTIL"), rows, "there is no silence")


@command.command("remove", epilog="Example: logmq silence remove 3fa85f64")
@click.argument("silence_id", metavar="ID", type=text)
@config_option
def remove(silence_id: str) -> None:
    """End a silence now."""
    if not Silences(context.open_broker(context.load_settings())).end(silence_id):
        raise LogmqError(f"there is no silence {silence_id}; see `{hint('silence list')}`")
    output.say(f"removed silence {silence_id}")


def _scope(silence: Silence) -> str:
    tenant = "every tenant" if silence.tenant_id is None else f"tenant {silence.tenant_id}"
    return f"{silence.destination_id} of {tenant}" if silence.destination_id else tenant
