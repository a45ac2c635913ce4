"""A verdict is the list of alerts that an entry raised when it was judged. Each has a kind."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from pipeline.entry.times import format_ms

Details = dict[str, object]  # the fields that an alert adds to its event's `data`
Recorded = Mapping[str, Any]  # the facts of each alert, under the name of its kind


class Kind(Struct, frozen=True):
    """All but `details` is part of a stored format, and never changes."""

    bit: int  # Records hold sets of these, and event ids end in one. 1 is the attempt's own event.
    topic: str
    name: str  # what judge.lua raises it as, and its key in a record
    details: Callable[[Recorded], Details] = lambda recorded: {}


def _level(recorded: Recorded) -> Details:
    # Lua writes keys in no order, and a repeated event must have the same bytes.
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


def _seconds(ms: int) -> float:
    return ms / 1000 if ms % 1000 else ms // 1000


def percent(part: int, whole: int) -> float:
    """To one decimal, which is left out if it is 0."""
    value = round(100 * part / whole, 1)
    return value if value % 1 else int(value)


# In the order in which one entry's alerts are sent.
KINDS = (
    Kind(2, "alert.destination.consecutive_failure", "level", _level),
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
    """For the `destination` in the events of the entry that disabled it.

    Those of a record without a `reason` may have been sent with none, and must keep their bytes.
    """
    return format_ms(recorded["disabled_at"]) if "reason" in recorded else None


def read_verdict(recorded: Recorded) -> Verdict:
    return [Alert(kind, kind.details(recorded)) for kind in KINDS if kind.name in recorded]
