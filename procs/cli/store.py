import contextlib
import os

import click

from pipeline.common.addresses import mask_url
from pipeline.errors import LogmqError, NeedsPersonError, OutageError, SettingsError
from pipeline.store.copy import copy_rows
from pipeline.store.interface import OwnWriter
from pipeline.store.settings import StoreSettings
from pipeline.store.sqlite.table import is_file_of, path_of
from pipeline.store.types import open_own_writer, open_reader
from procs.cli import context, output
from procs.cli.options import config_option, json_option
from procs.runtime.side_work import SideWork


@click.group("store", epilog="Example: logmq store copy sqlite:////var/backups/logs.sqlite")
@config_option
def command() -> None:
    """The log store."""


@command.command("copy", epilog="Example: logmq store copy postgresql://logmq@db.example/logs")
@click.argument("url")
@json_option
@config_option
def copy(url: str, as_json: bool) -> None:
    """Copy every saved entry to another store, which is made if need be.

    logmq may be running. Run again, it copies only what that store lacks.
    """
    settings, present, copied, refused = context.load_settings(), 0, 0, 0
    os.umask(0o077)  # The rows hold tenants' payloads.
    with (
        contextlib.closing(open_reader(settings.store_url)) as source,
        contextlib.closing(_open_target(url, settings.store_url)) as target,
    ):
        for step in SideWork(settings).paced(copy_rows(source, target)):
            present, copied = present + step.present, copied + step.copied
            refused += len(step.refused)
            for attempt, reason in step.refused.items():
                output.note(f"{attempt}: {reason}")
            output.progress(f"{copied:,} copied, {present:,} there already")
    output.progress()
    if as_json:
        output.write_json([{"copied": copied, "present": present, "refused": refused}])
    else:
        entries = output.plural(copied, "entry", "entries")
        output.say(f"copied {entries} to {mask_url(url)}, and {present:,} were there already")
    if refused:
        raise LogmqError(f"it refused {output.plural(refused, 'entry', 'entries')}")


def _open_target(url: str, own_url: str) -> OwnWriter:
    try:
        StoreSettings(url or "-").validate("store")
        if url == own_url or (url.startswith("sqlite:") and is_file_of(own_url, path_of(url))):
            raise SettingsError("is the store itself")
        return open_own_writer(url)
    except SettingsError as error:
        raise click.BadParameter(str(error).removeprefix("store.url: "), param_hint="URL") from None
    except NeedsPersonError as error:  # Its remedy would be for the store that is in use.
        raise OutageError(f"cannot copy there: {error.cause}") from None
