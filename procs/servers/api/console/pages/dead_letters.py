"""What was given up, and why?"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from aiohttp import web

from pipeline.broker.connection import Broker
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.dead_letters import DeadLetter
from pipeline.common.text import plural
from pipeline.events.redaction import redact
from pipeline.questions.dead_letters import Summary, matches, safe_body, summarise
from pipeline.questions.parameters import TENANT, Parameter, text
from procs.servers.api.console.rendering import indented
from procs.servers.api.console.visit import PAGE_ROWS, Visit

# Dead letters have no index, so one page or action looks at no more than this many.
_MAX_SCANNED = 5000
# A destination's URL and custom headers may hold its secrets. The first path is for an entry, and
# the second for an event that a disk buffer gave up on.
_SECRET_PATHS = (("destination", "config"), ("data", "destination", "config"))


def _read_id(value: str) -> str:
    if not dead_letters.is_id(value):
        raise ValueError("expected a dead letter's id, such as 1772355600000-0")
    return value


_SINK = Parameter("sink", text, "NAME", "")
_ID, _BEFORE, _FIRST, _LAST = (
    Parameter(name, _read_id, "a dead letter's id", "")
    for name in ("id", "before", "first", "last")
)


class _Found(NamedTuple):
    rows: list[Summary]
    # If there may be more, they are older than this id.
    before: str | None


class _One(NamedTuple):
    summary: Summary
    # This is None if the body is too malformed to be cleared of credentials.
    body: str | None
    size: int


async def show_all(visit: Visit) -> web.Response:
    form = visit.form(TENANT, _SINK, _BEFORE)
    found = None
    if not form.errors:
        found = await visit.load.from_redis(partial(_find, form.given, PAGE_ROWS))
    return visit.page("dead_letters", form, found=found)


async def show_one(visit: Visit) -> web.Response:
    def read(broker: Broker) -> _One | None:
        if not (dead_letter := dead_letters.find(broker, form.given["id"])):
            return None
        body = redact((safe_body(dead_letter) or b"").lstrip(), _SECRET_PATHS)
        return _One(summarise(dead_letter), indented(body) if body else None, len(dead_letter.body))

    form = visit.form(required=(_ID,))
    if form.errors:
        return visit.message(form, 400, "That names no dead letter")
    found = await visit.load.from_redis(read)
    if found.is_empty:
        return visit.message(
            form, 404, "No such dead letter", "It may have been replayed or purged."
        )
    return visit.page("dead_letter", form, found=found)


async def ask(verb: str, visit: Visit) -> web.Response:
    form = visit.form(TENANT, _SINK, _ID, _BEFORE)
    if form.errors:
        return visit.message(form, 400, "Nothing was changed")
    found = await visit.load.from_redis(partial(_find, form.given, _MAX_SCANNED))
    return visit.page("ask_dead_letters", form, verb=verb, found=found, rows=PAGE_ROWS)


async def remove(verb: str, visit: Visit) -> web.Response:
    """Acts on the ids that the question covered, and on no dead letter that has come since."""

    def change(broker: Broker) -> int:
        chosen = dead_letters.newest_first(broker, form.given["last"], form.given["first"])
        ids = [each.id for each in chosen if _matches(each, form.given)]
        return dead_letters.remove(broker, reversed(ids), replay=verb == "replay")

    form = visit.form(TENANT, _SINK, required=(_FIRST, _LAST))
    if form.errors:
        return visit.message(form, 400, "Nothing was changed")
    removed = await visit.load.from_redis(change, changes=True)
    if removed.value is None:
        return visit.failed(form, removed.problem)
    notice = (
        f"{'Replayed' if verb == 'replay' else 'Purged'} {plural(removed.value, 'dead letter')}."
    )
    fields = {name: form.given.get(name) for name in ("first", "last", "sink")}
    tenant_id = form.given.get("tenant")
    return visit.done(form, notice, verb, count=removed.value, tenant_id=tenant_id, **fields)


def _find(given: Mapping[str, Any], limit: int, broker: Broker) -> _Found:
    rows: list[Summary] = []
    before = None
    for number, dead_letter in enumerate(_newest_first(given, broker)):
        if len(rows) == limit or number == _MAX_SCANNED:
            return _Found(rows, before)
        before = dead_letter.id
        if _matches(dead_letter, given):
            rows.append(summarise(dead_letter))
    return _Found(rows, None)


def _newest_first(given: Mapping[str, Any], broker: Broker) -> Iterator[DeadLetter]:
    if "id" in given:
        return dead_letters.newest_first(broker, given["id"], given["id"])
    if given.get("before") == "0-0":
        return iter(())
    return dead_letters.newest_first(broker, f"({given['before']}" if "before" in given else "+")


def _matches(dead_letter: DeadLetter, given: Mapping[str, Any]) -> bool:
    return matches(dead_letter, given.get("tenant"), given.get("sink"))
