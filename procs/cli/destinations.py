from collections.abc import Iterable
from itertools import islice

import click

from pipeline.broker.health import history
from pipeline.broker.health.destinations import Destination, Destinations
from pipeline.common.hints import hint
from pipeline.common.text import plural
from pipeline.entry.times import ceil_ms
from pipeline.errors import LogmqError
from pipeline.questions.parameters import SINCE, TENANT, text
from procs.cli import context, output
from procs.cli.options import config_option, json_option, limit_option, options_for

_tenant = click.argument("tenant", type=text)
_destination = click.argument("destination", type=text)


@click.group("destinations", epilog="Example: logmq destinations enable acme des_1")
@config_option
def command() -> None:
    """List, enable or disable destinations, or show the history of one."""


@command.command("list", epilog="Example: logmq destinations list --tenant acme")
@click.option("--tenant", type=text, metavar="ID", help="List only this tenant's destinations.")
@json_option
@config_option
def list_destinations(tenant: str | None, as_json: bool) -> None:
    """List destinations: disabled ones first, then those with the most consecutive failures."""
    if_empty = "no destination yet" if tenant is None else f"no destination of tenant {tenant!r}"
    _print(_open().worst_first(tenant), as_json, if_empty)


@command.command("enable", epilog="Example: logmq destinations enable --all --since 2h --dry-run")
@click.argument("ids", metavar="[TENANT DESTINATION]", type=text, nargs=-1)
@click.option(
    "--all", "is_all", is_flag=True, help="Enable all that logmq itself disabled, and no others."
)
@options_for(
    TENANT._replace(help="With --all: only this tenant's."),
    SINCE._replace(help="With --all: only those disabled since then, such as 2h or a time (UTC)."),
)
@click.option("--dry-run", is_flag=True, help="With --all: list them, and change nothing.")
@json_option
@config_option
def enable(
    ids: tuple[str, ...],
    is_all: bool,
    tenant: str | None,
    since: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Enable a destination, or all that logmq disabled, and clear their failures up to now."""
    if is_all:
        if ids:
            raise click.UsageError("--all takes no ids; narrow it with --tenant or --since")
        if tenant == "*":
            raise click.UsageError("--tenant is one id; leave it out for all tenants")
        _enable_all(tenant, ceil_ms(since or 0), dry_run=dry_run, as_json=as_json)
    elif tenant is not None or since is not None or dry_run or as_json:
        raise click.UsageError("--tenant, --since, --dry-run and --json need --all")
    elif len(ids) != 2:
        raise click.UsageError("expected a tenant and a destination, or --all")
    else:
        _set_enabled(*ids, enable=True)


@command.command("disable", epilog="Example: logmq destinations disable acme des_1")
@_tenant
@_destination
@config_option
def disable(tenant: str, destination: str) -> None:
    """Disable a destination. No event is sent."""
    _set_enabled(tenant, destination, enable=False)


@command.command("history", epilog="Example: logmq destinations history acme des_1")
@_tenant
@_destination
@limit_option
@json_option
@config_option
def show_history(tenant: str, destination: str, limit: int | None, as_json: bool) -> None:
    """List a destination's alerts, enablings and disablings, newest first, and who was told."""
    broker = context.open_broker(context.load_settings())
    found = (row for _, row in history.of_destination(broker, tenant, destination))
    if as_json:
        output.write_json(islice(found, limit or None))
        return
    rows = ((row.time, row.what, row.by, _told(row), row.attempt_id or "-") for row in found)
    if_empty = (
        f"the history has nothing on {destination} of tenant {tenant!r}; "
        f"check the ids with `{hint('destinations list')}`"
    )
    output.listing(("TIME", "WHAT", "BY", "ACCEPTED BY", "ATTEMPT"), rows, if_empty, limit)


def _told(row: history.HistoryRow) -> str:
    if row.sinks is None:
        return "(not recorded)"
    return ", ".join(row.sinks) or ("no sink" if row.attempt_id else "-")


def _open() -> Destinations:
    settings = context.load_settings()
    return settings.mode.open_destinations(context.open_broker(settings))


def _print(found: Iterable[Destination], as_json: bool, if_empty: str = "") -> None:
    if as_json:
        output.write_json(found)
        return
    rows = (
        (d.tenant_id, d.destination_id, d.failures, d.disabled_at or "-", d.disabled_by or "-")
        for d in found
    )
    output.table(("TENANT", "DESTINATION", "FAILURES", "DISABLED AT", "BY"), rows, if_empty)


def _enable_all(tenant: str | None, since_ms: int, *, dry_run: bool, as_json: bool) -> None:
    destinations = _open()
    found = destinations.disabled_by_logmq(tenant, since_ms)
    # All are enabled before any is printed, so that a closed pipe cannot stop it halfway.
    found = found if dry_run else list(destinations.enable_all(found))
    _print(found, as_json)
    count = plural(len(found), "destination")
    output.note(f"{'would enable' if dry_run else 'enabled'} {count} that logmq had disabled")


def _set_enabled(tenant: str, destination: str, *, enable: bool) -> None:
    if not _open().set_enabled(tenant, destination, enable=enable):
        unknown = f"tenant {tenant} has no destination {destination}"
        if enable:
            raise LogmqError(f"{unknown}; see `{hint('destinations list')}`")
        output.note(f"warning: {unknown} that logmq has seen; if that is a typo, enable it again")
    output.say(f"{'enabled' if enable else 'disabled'} {destination} of tenant {tenant}")
