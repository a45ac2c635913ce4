import click

from pipeline.common.hints import hint
from pipeline.errors import LogmqError
from pipeline.questions.parameters import text
from procs.cli import context, output
from procs.cli.options import config_option, json_option

_tenant = click.argument("tenant", type=text)
_destination = click.argument("destination", type=text)


@click.group("destinations", epilog="Example: logmq destinations enable acme des_1")
@config_option
def command() -> None:
    """List, enable or disable destinations."""


@command.command("list", epilog="Example: logmq destinations list --tenant acme")
@click.option("--tenant", type=text, metavar="ID", help="List only this tenant's destinations.")
@json_option
@config_option
def list_destinations(tenant: str | None, as_json: bool) -> None:
    """List destinations: disabled ones first, then those with the most consecutive failures."""
    settings = context.load_settings()
    found = settings.mode.open_destinations(context.open_broker(settings)).worst_first(tenant)
    if as_json:
        output.write_json(found)
        return
    rows = ((d.tenant_id, d.destination_id, d.failures, d.disabled_at or "-") for d in found)
    if_empty = "no destination yet" if tenant is None else f"no destination of tenant {tenant!r}"
    output.table(("TENANT", "DESTINATION", "FAILURES", "DISABLED AT"), rows, if_empty)


@command.command("enable", epilog="Example: logmq destinations enable acme des_1")
@_tenant
@_destination
@config_option
def enable(tenant: str, destination: str) -> None:
    """Enable a destination, and clear its failures up to now."""
    _set_enabled(tenant, destination, enable=True)


@command.command("disable", epilog="Example: logmq destinations disable acme des_1")
@_tenant
@_destination
@config_option
def disable(tenant: str, destination: str) -> None:
    """Disable a destination. No event is sent."""
    _set_enabled(tenant, destination, enable=False)


def _set_enabled(tenant: str, destination: str, *, enable: bool) -> None:
    settings = context.load_settings()
    destinations = settings.mode.open_destinations(context.open_broker(settings))
    if not destinations.set_enabled(tenant, destination, enable=enable):
        unknown = f"tenant {tenant} has no destination {destination}"
        if enable:
            raise LogmqError(f"{unknown}; see `{hint('destinations list')}`")
        output.note(f"warning: {unknown} that logmq has seen; if that is a typo, enable it again")
    output.say(f"{'enabled' if enable else 'disabled'} {destination} of tenant {tenant}")
