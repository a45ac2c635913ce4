"""What a question takes: each is a flag of a command, and a query parameter of the API."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, get_args

from pipeline.entry.times import EPOCH
from pipeline.store.interface import Grouping, Query

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([smhdw])")
_LONGEST_SPAN = 1000 * 365 * 86400
_TEXT = {"type": "string", "pattern": r"^[^\x00]*$"}


class Parameter(NamedTuple):
    name: str
    read: Callable[[str], Any]  # raises ValueError, which says what it expected
    metavar: str
    help: str
    schema: Mapping[str, object] = _TEXT  # as JSON Schema


def text(value: str) -> str:
    """To be matched against ids, which are UTF-8."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("is not UTF-8") from None
    if "\0" in value:
        raise ValueError("holds a NUL")
    return value


def span(value: str) -> float:
    """In seconds."""
    is_whole = value and not _AMOUNT.sub("", value)
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _AMOUNT.findall(value))
    if not is_whole or seconds > _LONGEST_SPAN:
        raise ValueError("expected a length of time such as 90s, 15m, 1h30m, 7d or 2w")
    return seconds


def moment(value: str) -> int:
    """In µs. `15m` is that long ago. A date or time with no offset is UTC, as the listings are."""
    try:
        if _AMOUNT.match(value):
            given = datetime.now(UTC) - timedelta(seconds=span(value))
        else:
            given = datetime.fromisoformat(value)
    except ValueError:
        raise ValueError("expected 15m, 2h, 7d, 2026-03-01 or 2026-03-01T09:00:00Z") from None
    return (given.replace(tzinfo=given.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def codes(value: str) -> tuple[str, ...]:
    if re.fullmatch(r"[1-5]xx", value, re.IGNORECASE):
        return tuple(f"{value[0]}{rest:02}" for rest in range(100))
    if not value.strip() or re.fullmatch(
        r"[0-9x]*x[0-9x]*|[0-9x]{3}([,-] ?[0-9x]{3})+", value.lower()
    ):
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
SINCE = Parameter("since", moment, "WHEN", "From then on: 15m, 2h, 7d, or a date or time (UTC).")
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
