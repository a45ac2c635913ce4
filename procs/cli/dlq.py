import sys
from collections.abc import Iterable, Iterator

import click
import msgspec

from pipeline.broker.connection import Broker
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.dead_letters import DeadLetter
from pipeline.broker.survey import whole_overview
from pipeline.common.hints import hint
from pipeline.common.text import plural
from pipeline.entry import malformed, parsing
from pipeline.errors import EntryError, LogmqError
from pipeline.questions.dead_letters import matches, safe_body, summarise
from pipeline.questions.parameters import TENANT, Parameter, text
from pipeline.settings.schema import Settings
from procs.cli import context, output
from procs.cli.options import config_option, json_option, options_for

_Filters = dict[str, str | None]
_ids = click.argument("ids", nargs=-1)
_all = click.option("--all", "everything", is_flag=True, help="Select every dead letter.")
_filters = options_for(
    TENANT, Parameter("sink", text, "NAME", "Filter by the sink that did not accept the event.")
)


@click.group("dlq", epilog="Example: logmq dlq replay --all")
@config_option
def command() -> None:
    """Manage dead letters: the entries and events that logmq gave up on."""


@command.command("list", epilog="Example: logmq dlq list --json | jq -r .reason | sort | uniq -c")
@_filters
@json_option
@config_option
def list_dead_letters(as_json: bool, **filters: str | None) -> None:
    """List dead letters, oldest first."""
    _, selected = _select((), True, filters)
    summaries = map(summarise, selected)
    if as_json:
        output.write_json(summaries)
        return
    rows = ((s.id, s.tenant_id or "-", s.attempt_id or "-", s.reason) for s in summaries)
    if_empty = "" if _has_filter(filters) else "there are no dead letters"
    output.table(("ID", "TENANT", "ATTEMPT", "REASON"), rows, if_empty)


@command.command("show", epilog="Example: logmq dlq show 1772355601250-0")
@_ids
@_all
@_filters
@click.option(
    "--raw",
    is_flag=True,
    help="Print only the body. An invalid body is printed whole, with any credentials.",
)
@json_option
@config_option
def show(
    ids: tuple[str, ...], everything: bool, raw: bool, as_json: bool, **filters: str | None
) -> None:
    """Show dead letters, without credentials.

    A body that cannot be parsed may hold credentials, so only --raw prints it.
    """
    _, selected = _select(ids, everything, filters)
    for dead_letter in selected:
        if raw:
            _print_raw(dead_letter)
            continue
        body = safe_body(dead_letter)
        summary = msgspec.structs.asdict(summarise(dead_letter))
        if as_json:
            output.write_json([summary | {"body": body and msgspec.Raw(body)}])
        else:
            shown = body.decode() if body else f"{len(dead_letter.body):,} bytes; --raw prints them"
            summary |= {
                "sinks": None if dead_letter.sink else ", ".join(dead_letter.sinks_given_up)
            }
            known = [(name.removesuffix("_id"), value) for name, value in summary.items() if value]
            output.facts([*known, ("body", shown)])


@command.command("replay", epilog="Example: logmq dlq replay 1772355601250-0")
@_ids
@_all
@_filters
@json_option
@config_option
def replay(ids: tuple[str, ...], everything: bool, as_json: bool, **filters: str | None) -> None:
    """Put dead letters back on the stream, for the sinks that have yet to accept them."""
    _remove(ids, everything, filters, as_json, "replayed")


@command.command("purge", epilog="Example: logmq dlq purge --all")
@_ids
@_all
@_filters
@json_option
@config_option
def purge(ids: tuple[str, ...], everything: bool, as_json: bool, **filters: str | None) -> None:
    """Delete dead letters permanently."""
    _remove(ids, everything, filters, as_json, "purged")


def _print_raw(dead_letter: DeadLetter) -> None:
    """Prints a valid entry without its credentials, and an invalid one whole, for correcting."""
    try:
        body = malformed.as_body(parsing.parse(dead_letter.body, lax=True, as_sent=True))
    except EntryError:
        body = dead_letter.body
    if sys.stdout.isatty():
        output.say(body.decode(errors="backslashreplace"))
    else:
        output.write_lines([body])


def _has_filter(filters: _Filters) -> bool:
    return any(value is not None for value in filters.values())


def _select(
    ids: tuple[str, ...], everything: bool, filters: _Filters
) -> tuple[Broker, Iterator[DeadLetter]]:
    if (ids and everything) or not (ids or everything or _has_filter(filters)):
        raise click.UsageError("give dead letters' ids, or --all, --tenant or --sink")
    settings = context.load_settings()
    broker = context.open_broker(settings)
    selected = [_find(broker, id_) for id_ in ids] or dead_letters.scan(broker)
    return broker, _matching(selected, filters, settings, broker)


def _matching(
    selected: Iterable[DeadLetter], filters: _Filters, settings: Settings, broker: Broker
) -> Iterator[DeadLetter]:
    tenant = filters["tenant"]
    sink = filters["sink"]
    has_match = False
    for dead_letter in selected:
        if matches(dead_letter, tenant, sink):
            has_match = True
            yield dead_letter
    if has_match or not _has_filter(filters):
        return
    if sink is not None:
        _require_sink(sink, settings, broker)
    given = " ".join(f"--{key} {value!r}" for key, value in filters.items() if value is not None)
    output.note(f"no dead letter matches {given}")


def _require_sink(name: str, settings: Settings, broker: Broker) -> None:
    """Raises unless the settings, another node, a parked entry or a dead letter names the sink."""
    overview = whole_overview(broker)
    known = {sink.name for sink in settings.sinks}.union(
        overview.parked, *(node.sinks for node in overview.nodes.values())
    )
    if name not in known:
        for dead_letter in dead_letters.scan(broker):
            known.update(filter(None, (dead_letter.sink, *dead_letter.sinks_given_up)))
    if name not in known:
        names = ", ".join(sorted(known)) or "none"
        raise LogmqError(f"there is no sink {name}; the nodes and the dead letters have {names}")


def _find(broker: Broker, dead_letter_id: str) -> DeadLetter:
    if (dead_letter := dead_letters.find(broker, dead_letter_id)) is None:
        raise LogmqError(f"there is no dead letter {dead_letter_id}; see `{hint('dlq list')}`")
    return dead_letter


def _remove(
    ids: tuple[str, ...], everything: bool, filters: _Filters, as_json: bool, verb: str
) -> None:
    broker, selected = _select(ids, everything, filters)
    chosen = (dead_letter.id for dead_letter in selected)
    count = dead_letters.remove(broker, chosen, replay=verb == "replayed")
    if as_json:
        output.write_json([{verb: count}])
    else:
        output.say(f"{verb} {plural(count, 'dead letter')}")
