"""What a question takes: each is a flag of a command, and a query parameter of the API."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args
from urllib.parse import unquote, unquote_plus

from pipeline.questions.moments import moment
from pipeline.questions.moments import span as span
from pipeline.store.interface import Grouping, Query

_CODE = r"[0-9x]{3}"
# No attempt has such a code, so each would match nothing, in silence.
_NOT_ONE_CODE = re.compile(
    rf"[0-9x]*x[0-9x]*|{_CODE}(\W+{_CODE})+|{_CODE} *[,|].*|.*[,|] *{_CODE}"
    rf"|[<>=! ]+{_CODE} *|{_CODE}[+ ]+|[0-9]{{1,2}}[*?]+"
)
_TEXT = {"type": "string", "pattern": r"^[^\x00]*$"}


class Parameter(NamedTuple):
    name: str
    read: Callable[[str], Any]  # raises ValueError, which says what it expected
    metavar: str
    help: str
    schema: Mapping[str, object] = _TEXT  # as JSON Schema

    def read_from_url(self, raw: str) -> Any:
        """A + stands for a space. But in a time that was typed into a URL, it starts an offset."""
        as_meant = unquote_plus(raw, errors="surrogateescape")
        if self.read is not moment or "+" not in raw:
            return self.read(as_meant)
        readings = []
        for value in (as_meant, unquote(raw)):
            with contextlib.suppress(ValueError):
                readings.append(moment(value))
        # Whoever escaped another character would have escaped an offset's + too.
        if len(readings) > 1 and "%" not in raw and readings[0] != readings[1]:
            raise ValueError("its + may be a space or an offset; write T or %2B in its place")
        return readings[0] if readings else moment(as_meant)


def text(value: str) -> str:
    """To be matched against ids, which are UTF-8."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8") from None
    if "\0" in value:
        raise ValueError("holds a NUL")
    return value


def codes(value: str) -> tuple[str, ...]:
    if re.fullmatch(r"[1-5]xx", value, re.IGNORECASE):
        return tuple(f"{value[0]}{rest:02}" for rest in range(100))
    if not value.strip() or _NOT_ONE_CODE.fullmatch(value.lower()):
        raise ValueError("expected one code such as 503 or timeout, or a class from 1xx to 5xx")
    return (text(value),)


def _choice(name: str, words: tuple[str, ...], help_: str) -> Parameter:
    def read(value: str) -> str:
        if value not in words:
            raise ValueError(f"expected {', '.join(words[:-1])} or {words[-1]}")
        return value

    return Parameter(name, read, "|".join(words), help_, {"type": "string", "enum": list(words)})


TENANT = Parameter("tenant", text, "ID", "Only this tenant's; empty for those that have none.")
DESTINATION = Parameter("destination", text, "ID", "Only this destination's.")
SINCE = Parameter(
    "since", moment, "WHEN", "From then on: 15m, 7d, a date or time (UTC), or Unix time."
)
ATTEMPT_FILTERS = (
    TENANT,
    DESTINATION,
    Parameter("event", text, "ID", "Only this event's."),
    _choice("status", ("success", "failed"), "Only those that ended so."),
    Parameter("code", codes, "CODE", "Only with this code or class: 503, 5xx, timeout."),
    Parameter("topic", text, "TOPIC", "Only of events with this topic."),
    SINCE,
    Parameter("until", moment, "WHEN", "Before this moment."),
)
ALERT_FILTERS = (TENANT, DESTINATION, SINCE)
BY = _choice("by", get_args(Grouping), "What to count by.")


def as_query(given: Mapping[str, Any]) -> Query:
    """Of the values that ATTEMPT_FILTERS read, by name."""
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
