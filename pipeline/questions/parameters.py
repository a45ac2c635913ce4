"""The parameters of queries. Each is both a command's flag and a query parameter of the API."""

import contextlib
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, get_args
from urllib.parse import unquote, unquote_plus

from pipeline.alerts.verdict import KINDS
from pipeline.questions.moments import parse_time_us
from pipeline.store.interface import Grouping, Query

_CODE = r"[0-9x]{3}"
# This matches lists, ranges and patterns such as 500,503 or >=500 or 50x. They are refused, since
# they would otherwise be taken as one literal code, and silently match nothing.
_NOT_ONE_CODE = re.compile(
    rf"[0-9x]*x[0-9x]*|{_CODE}(\W+{_CODE})+|{_CODE} *[,|].*|.*[,|] *{_CODE}"
    rf"|[<>=! ]+{_CODE} *|{_CODE}[+ ]+|[0-9]{{1,2}}[*?]+"
)
_TEXT: dict[str, object] = {"type": "string", "pattern": r"^[^\x00]*$"}


class Parameter(NamedTuple):
    name: str
    # `read` parses a value, or raises a ValueError that says what it expected.
    read: Callable[[str], Any]
    metavar: str
    help: str
    # The API's description gives this as the parameter's JSON Schema.
    schema: Mapping[str, object] = _TEXT

    def read_from_url(self, raw: str) -> Any:
        """Decodes and parses a value from a query string.

        There, a + stands for a space. But a person who types 2026-03-01T11:00+02:00 into a URL
        means an offset. So a time is read both ways, and refused if that gives two different times.
        """
        with_spaces = unquote_plus(raw, errors="surrogateescape")
        if self.read is not parse_time_us or "+" not in raw:
            return self.read(with_spaces)
        readings = []
        for value in (with_spaces, unquote(raw)):
            with contextlib.suppress(ValueError):
                readings.append(parse_time_us(value))
        # A client that escaped any other character would have escaped an offset's + too.
        if len(readings) > 1 and "%" not in raw and readings[0] != readings[1]:
            raise ValueError("the + could mean a space or an offset; write T or %2B in its place")
        return readings[0] if readings else parse_time_us(with_spaces)


def text(value: str) -> str:
    """Returns the value, or raises ValueError for text that no stored id could hold."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8") from None
    if "\0" in value:
        raise ValueError("holds a NUL")
    return value


def some_text(value: str) -> str:
    if not value:
        raise ValueError("expected some text")
    return text(value)


def alert_topics(value: str) -> tuple[str, ...]:
    """Returns the topics of alerts that a topic, its last word or a glob stands for."""
    known = [kind.topic for kind in KINDS]
    if found := tuple(t for t in known if fnmatchcase(t, value) or t.endswith(f".{value}")):
        return found
    raise ValueError(f"expected a glob or one of {', '.join(known)}")


def codes(value: str) -> tuple[str, ...]:
    """Returns the codes to match: one code, or the hundred codes of a class such as 5xx."""
    if re.fullmatch(r"[1-5]xx", value, re.IGNORECASE):
        return tuple(f"{value[0]}{rest:02}" for rest in range(100))
    if not value.strip() or _NOT_ONE_CODE.fullmatch(value.lower()):
        raise ValueError("expected one code such as 503 or timeout, or a class from 1xx to 5xx")
    return (text(value),)


def choice(name: str, words: tuple[str, ...], help_: str) -> Parameter:
    def read(value: str) -> str:
        if value not in words:
            raise ValueError(f"expected {', '.join(words[:-1])} or {words[-1]}")
        return value

    return Parameter(name, read, "|".join(words), help_, {"type": "string", "enum": list(words)})


TENANT = Parameter("tenant", text, "ID", "Filter by tenant; an empty ID means no tenant.")
DESTINATION = Parameter("destination", text, "ID", "Filter by destination.")
SINCE = Parameter(
    "since",
    parse_time_us,
    "WHEN",
    "Start at this time: 15m, 7d, a date or time (UTC), or Unix time.",
)
UNTIL = Parameter("until", parse_time_us, "WHEN", "End just before this time.")
ATTEMPT_FILTERS = (
    TENANT,
    DESTINATION,
    Parameter("event", text, "ID", "Filter by event."),
    choice("status", ("success", "failed"), "Filter by the attempt's status."),
    Parameter("code", codes, "CODE", "Filter by code or class: 503, 5xx, timeout."),
    Parameter("topic", text, "TOPIC", "Filter by the event's topic."),
    Parameter(
        "contains",
        some_text,
        "TEXT",
        "Filter by a text in the event's data; case matters.",
        _TEXT | {"minLength": 1},
    ),
    SINCE,
    UNTIL,
)
ALERT_FILTERS = (
    TENANT,
    DESTINATION,
    Parameter(
        "topic", alert_topics, "TOPIC", "Filter by the alert's topic, its last word, or a glob."
    ),
    SINCE,
    UNTIL,
)
BY = choice("by", get_args(Grouping), "What to group the attempts by.")


def as_query(given: Mapping[str, Any]) -> Query:
    """Builds a query from the parsed values of ATTEMPT_FILTERS. `open_store` applies `contains`."""
    status = given.get("status")
    return Query(
        tenant_id=given.get("tenant"),
        destination_id=given.get("destination"),
        event_id=given.get("event"),
        failed=status and status == "failed",
        since_us=given.get("since"),
        until_us=given.get("until"),
        codes=given.get("code"),
        topic=given.get("topic"),
    )
