import contextlib
import os
from collections.abc import Iterator

import click

from pipeline.common.addresses import mask_url
from pipeline.errors import LogmqError, NeedsPersonError, OutageError, SettingsError
from pipeline.settings.schema import Settings
from pipeline.store.copy import copy_rows
from pipeline.store.settings import StoreSettings
from pipeline.store.sqlite.table import is_file_of, path_of
from pipeline.store.types import open_reader, open_target
from procs.cli import context, output
from procs.cli.options import config_option, json_option
from procs.runtime.side_work import SideWork

_OUTPOST = "outpost:"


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

    logmq may be running. Run again, it copies only what that store lacks. In Outpost's database,
    the entries go to Outpost's tables.
    """
    settings = context.load_settings()
    present = 0
    copied = 0
    refused = 0
    os.umask(0o077)  # The rows hold tenants' payloads.
    source_url = _source_url(settings)
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(contextlib.closing(open_reader(source_url)))
        with _blaming_the_argument():
            url = _checked(url, settings)
            target_url = _target_url(url, source_url)
            target = stack.enter_context(contextlib.closing(open_target(target_url)))
        for step in SideWork(settings).paced(copy_rows(source, target)):
            present = present + step.present
            copied = copied + step.copied
            refused += len(step.refused)
            for attempt, reason in step.refused.items():
                output.note(f"{attempt}: {reason}")
            output.progress(f"{copied:,} copied, {present:,} there already")
    output.progress()
    if as_json:
        output.write_json([{"copied": copied, "present": present, "refused": refused}])
    else:
        entries = output.plural(copied, "entry", "entries")
        place = f"Outpost's tables at {mask_url(url)}" if target_url != url else mask_url(url)
        output.say(f"copied {entries} to {place}, and {present:,} were there already")
    if source_url.startswith(_OUTPOST):
        _note_lone_events(source_url)
    if refused:
        raise LogmqError(f"it refused {output.plural(refused, 'entry', 'entries')}")


def _source_url(settings: Settings) -> str:
    """Even with --outpost, store.url may name a copy, which is to be put back."""
    if not settings.outpost.enabled:
        return settings.store_url
    return settings.store_url if _is_outposts(settings.store.url) else settings.store.url


def _checked(url: str, settings: Settings) -> str:
    """With --outpost, it may be written as POSTGRES_URL is."""
    if settings.outpost.enabled and url and not url.startswith("sqlite:"):
        from pipeline.outpost.postgres_url import for_libpq

        try:
            url = for_libpq(url, os.environ)
        except ValueError as error:
            raise SettingsError(str(error)) from None
    StoreSettings(url or "-").validate("store")
    return url


def _target_url(url: str, source_url: str) -> str:
    url = _OUTPOST + url if _is_outposts(url) else url
    if _plain(url) == _plain(source_url) or (
        url.startswith("sqlite:") and is_file_of(source_url, path_of(url))
    ):
        raise SettingsError("is the store itself")
    return url


def _plain(url: str) -> str:
    return url.replace("postgresql://", "postgres://", 1)


def _is_outposts(url: str) -> bool:
    if url.startswith("sqlite:"):
        return False
    from pipeline.outpost.tables.schema import holds_tables  # It needs the extra `postgres`.

    return holds_tables(url)


def _note_lone_events(url: str) -> None:
    from pipeline.outpost.tables.schema import count_lone_events

    if count := count_lone_events(url):
        events = output.plural(count, "row", "rows")
        output.note(f"warning: left out {events} of `events` with no attempt; pg_dump keeps those")


@contextlib.contextmanager
def _blaming_the_argument() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise click.BadParameter(str(error).removeprefix("store.url: "), param_hint="URL") from None
    except NeedsPersonError as error:  # Its remedy would be for the store that is in use.
        raise OutageError(f"cannot copy there: {error.cause}") from None
