import contextlib
import sys
from collections.abc import Iterable

import click
import msgspec

from pipeline.broker.connection import Broker
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.dead_letters import Letter
from pipeline.entry import malformed, parsing
from pipeline.entry.times import format_ms, message_ms
from pipeline.errors import EntryError, LogmqError
from procs.cli import context, output
from procs.cli.options import config_option, json_option

_ids = click.argument("ids", nargs=-1)
_all = click.option("--all", "everything", is_flag=True, help="Every dead letter.")


class Summary(msgspec.Struct):
    id: str
    time: str
    reason: str
    sink: str | None
    sinks: list[str]
    tenant_id: str | None = None
    destination_id: str | None = None
    attempt_id: str | None = None


@click.group("dlq", epilog="Example: logmq dlq replay --all")
@config_option
def command() -> None:
    """Entries and events that logmq gave up on."""


@command.command("list", epilog="Example: logmq dlq list --json | jq -r .reason | sort | uniq -c")
@json_option
@config_option
def list_letters(as_json: bool) -> None:
    """List dead letters, oldest first."""
    summaries = map(summarise, dead_letters.scan(context.open_broker(context.load_settings())))
    if as_json:
        output.write_json(summaries)
        return
    rows = ((s.id, s.tenant_id or "-", s.attempt_id or "-", s.reason) for s in summaries)
    output.table(("ID", "TENANT", "ATTEMPT", "REASON"), rows, "there are no dead letters")


@command.command("show", epilog="Example: logmq dlq show 1772355601250-0")
@_ids
@_all
@click.option("--raw", is_flag=True, help="Print only the body; a bad one whole.")
@json_option
@config_option
def show(ids: tuple[str, ...], everything: bool, raw: bool, as_json: bool) -> None:
    """Show dead letters, without credentials.

    A body that cannot be parsed may hold credentials, so only --raw prints it.
    """
    broker = context.open_broker(context.load_settings())
    for letter in _choose(broker, ids, everything):
        if raw:
            _print_raw(letter)
            continue
        body, summary = _safe_body(letter), msgspec.structs.asdict(summarise(letter))
        if as_json:
            output.write_json([summary | {"body": body and msgspec.Raw(body)}])
        else:
            shown = body.decode() if body else f"{len(letter.body):,} bytes; --raw prints them"
            summary |= {"sinks": None if letter.sink else ", ".join(letter.sinks)}
            known = [(name.removesuffix("_id"), value) for name, value in summary.items() if value]
            output.facts([*known, ("body", shown)])


@command.command("replay", epilog="Example: logmq dlq replay 1772355601250-0")
@_ids
@_all
@json_option
@config_option
def replay(ids: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Put dead letters back on the stream, for the sinks that have yet to accept them."""
    _remove(ids, everything, as_json, "replayed")


@command.command("purge", epilog="Example: logmq dlq purge --all")
@_ids
@_all
@json_option
@config_option
def purge(ids: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Delete dead letters for good."""
    _remove(ids, everything, as_json, "purged")


def summarise(letter: Letter) -> Summary:
    body = letter.body
    if letter.sink:  # An event's `data` has the shape of an entry.
        with contextlib.suppress(ValueError, KeyError, RecursionError):
            body = bytes(msgspec.json.decode(body, type=dict[str, msgspec.Raw])["data"])
    time = format_ms(message_ms(letter.id))
    return Summary(
        letter.id, time, letter.reason, letter.sink, letter.sinks, **malformed.identify(body)
    )


def _safe_body(letter: Letter) -> bytes | None:
    return letter.body if letter.sink else malformed.without_credentials(letter.body)


def _print_raw(letter: Letter) -> None:
    """A bad entry whole, so that it can be corrected. A good one need not show credentials."""
    try:
        body = malformed.as_body(parsing.parse(letter.body, lax=True, as_sent=True))
    except EntryError:
        body = letter.body
    if sys.stdout.isatty():
        output.say(body.decode(errors="backslashreplace"))
    else:
        output.write_lines([body])


def _choose(broker: Broker, ids: tuple[str, ...], everything: bool) -> Iterable[Letter]:
    if bool(ids) == everything:
        raise click.UsageError("give dead letters' ids, or --all")
    if everything:
        return dead_letters.scan(broker)
    letters = []
    for letter_id in ids:
        if (letter := dead_letters.find(broker, letter_id)) is None:
            raise LogmqError(f"there is no dead letter {letter_id}; see `logmq dlq list`")
        letters.append(letter)
    return letters


def _remove(ids: tuple[str, ...], everything: bool, as_json: bool, verb: str) -> None:
    broker = context.open_broker(context.load_settings())
    chosen = (letter.id for letter in _choose(broker, ids, everything))
    count = dead_letters.remove(broker, chosen, replay=verb == "replayed")
    if as_json:
        output.write_json([{verb: count}])
    else:
        output.say(f"{verb} {output.plural(count, 'dead letter')}")
