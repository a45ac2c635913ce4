"""A verdict is the list of alerts that an entry raised when it was judged. Each has a kind."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from pipeline.entry.times import format_ms

# Details are the fields that an alert adds to its event's `data`.
Details = dict[str, object]
# A recorded verdict maps the name of each alert's kind to the facts of that alert.
Recorded = Mapping[str, Any]


class Kind(Struct, frozen=True):
    """A kind of alert. `bit`, `topic` and `name` are part of stored formats, and never change."""

    # A record holds a set of kinds as a bit mask, and an event's id ends in its kind's bit. The
    # value 1 is taken by the attempt's own event.
    bit: int
    topic: str
    # The Lua scripts record the alert's facts under this name.
    name: str
    details: Callable[[Recorded], Details] = lambda recorded: {}


def _consecutive_failures(recorded: Recorded) -> Details:
    # The keys are put in a fixed order, since Lua's varies and a repeat must have the same bytes.
    facts = recorded["level"]
    return {"consecutive_failures": {key: facts[key] for key in ("current", "max", "threshold")}}


def _failing(recorded: Recorded) -> Details:
    facts = recorded["failing"]
    return {"failing": {"since": format_ms(facts["since"]), "seconds": _seconds(facts["ms"])}}


def _rate(recorded: Recorded) -> Details:
    failed, attempts, window_ms = (recorded["rate"][key] for key in ("failed", "attempts", "ms"))
    counts = {"percent": percent(failed, attempts), "failed": failed, "attempts": attempts}
    return {"failure_rate": counts | {"window": _seconds(window_ms)}}


def _disabled(recorded: Recorded) -> Details:
    reason = recorded.get("reason", "consecutive_failure")
    return {"disabled_at": format_ms(recorded["disabled_at"]), "reason": reason}


def widespread_details(facts: Recorded) -> Details:
    counts = {key: facts[key] for key in ("failing", "tenants")}
    return counts | {"since": format_ms(facts["since"]), "enabled": facts["enabled"]}


def _widespread(recorded: Recorded) -> Details:
    facts = recorded.get("widespread_began") or recorded["widespread_ended"]
    return {"widespread": widespread_details(facts)}


def _seconds(ms: int) -> float:
    return ms / 1000 if ms % 1000 else ms // 1000


def percent(part: int, whole: int) -> float:
    """Returns a percentage to one decimal, as an int if it is whole: 33.3, but 50."""
    value = round(100 * part / whole, 1)
    return value if value % 1 else int(value)


# These two belong to no tenant or destination, though an entry raises them like any other.
BEGAN = Kind(128, "alert.widespread.began", "widespread_began", _widespread)
ENDED = Kind(256, "alert.widespread.ended", "widespread_ended", _widespread)
WIDESPREAD_BITS = BEGAN.bit | ENDED.bit
WIDESPREAD_TOPICS = (BEGAN.topic, ENDED.topic)

# One entry's alerts are sent in this order.
KINDS = (
    BEGAN,
    ENDED,
    Kind(2, "alert.destination.consecutive_failure", "level", _consecutive_failures),
    Kind(32, "alert.destination.failing", "failing", _failing),
    Kind(64, "alert.destination.failure_rate", "rate", _rate),
    Kind(4, "alert.destination.disabled", "disabled_at", _disabled),
    Kind(8, "alert.destination.recovered", "recovered"),
    Kind(16, "alert.attempt.exhausted_retries", "exhausted"),
)


class Alert(Struct, frozen=True):
    kind: Kind
    details: Details


Verdict = list[Alert]


def disabled_at(recorded: Recorded) -> str | None:
    """Returns `destination.disabled_at` for the events of the entry that disabled it, or None.

    A record without a `reason` is from an older release, which sent those events without the time.
    It gives None, since a repeated event must have the same bytes.
    """
    return format_ms(recorded["disabled_at"]) if "reason" in recorded else None


def read_verdict(recorded: Recorded) -> Verdict:
    return [Alert(kind, kind.details(recorded)) for kind in KINDS if kind.name in recorded]
