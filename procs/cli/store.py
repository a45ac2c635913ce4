import contextlib
import os
from collections.abc import Iterator

import click

from pipeline.common.text import plural
from pipeline.errors import LogmqError, NeedsPersonError, OutageError, SettingsError
from pipeline.outpost.tables.types import detect_store
from pipeline.settings.schema import Settings
from pipeline.store.copy import copy_rows
from pipeline.store.interface import Store
from pipeline.store.types import check_url
from procs.cli import context, output
from procs.cli.options import config_option, json_option
from procs.runtime.side_work import SideWork


@click.group("store", epilog="Example: logmq store copy sqlite:////var/backups/logs.sqlite")
@config_option
def command() -> None:
    """Copy the log store."""


@command.command("copy", epilog="Example: logmq store copy postgresql://logmq@db.example/logs")
@click.argument("url")
@json_option
@config_option
def copy(url: str, as_json: bool) -> None:
    """Copy every saved entry to the store at URL, which is created if necessary.

    logmq may keep running meanwhile. A second run copies only the entries that the target lacks. If
    the target is Outpost's database, the entries go to Outpost's tables.
    """
    settings = context.load_settings()
    present = 0
    copied = 0
    refused = 0
    os.umask(0o077)  # The rows hold tenants' payloads.
    source = settings.mode.store_to_copy()
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(contextlib.closing(source.open_reader()))
        with _blaming_the_argument():
            target = _target_at(url, settings, source)
            writer = stack.enter_context(contextlib.closing(target.open_target()))
        for step in SideWork(settings).paced(copy_rows(reader, writer)):
            present += step.present
            copied += step.copied
            refused += len(step.refused)
            for attempt, reason in step.refused.items():
                output.note(f"{attempt}: {reason}")
            output.progress(f"{copied:,} copied, {present:,} there already")
    output.progress()
    if as_json:
        output.write_json([{"copied": copied, "present": present, "refused": refused}])
    else:
        entries = plural(copied, "entry", "entries")
        output.say(f"copied {entries} to {target.name}, and {present:,} were there already")
    for warning in source.copy_warnings():
        output.note(f"warning: {warning}")
    if refused:
        raise LogmqError(f"the target store refused {plural(refused, 'entry', 'entries')}")


def _target_at(url: str, settings: Settings, source: Store) -> Store:
    url = settings.mode.normalize_store_url(url, os.environ)
    check_url(url, "store")
    target = detect_store(url, settings.store.ca_file, settings.deployment_id)
    if target.is_same_as(source):
        raise SettingsError("is the store itself")
    return target


@contextlib.contextmanager
def _blaming_the_argument() -> Iterator[None]:
    """Rewords errors about the target, which would otherwise seem to be about `store.url`."""
    try:
        yield
    except SettingsError as error:
        raise click.BadParameter(str(error).removeprefix("store.url: "), param_hint="URL") from None
    # The error's remedy is meant for the node's own store, so it is left out.
    except NeedsPersonError as error:
        raise OutageError(f"cannot copy there: {error.cause}") from None
