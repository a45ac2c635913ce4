"""A verdict is the list of alerts that an entry raised when it was judged. Each has a kind."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from pipeline.entry.times import format_ms

Details = dict[str, object]  # the fields that an alert adds to its event's `data`


class Kind(Struct, frozen=True):
    """All but `details` is part of a stored format, and never changes."""

    bit: int  # Records hold sets of these, and event ids end in one. 1 is the attempt's own event.
    topic: str
    name: str  # what judge.lua raises it as, and its key in a record
    details: Callable[[Any], Details] = lambda facts: {}


def _level(facts: dict[str, int]) -> Details:
    # Lua writes keys in no order, and a repeated event must have the same bytes.
    return {"consecutive_failures": {key: facts[key] for key in ("current", "max", "threshold")}}


def _disabled(at_ms: int) -> Details:
    return {"disabled_at": format_ms(at_ms), "reason": "consecutive_failure"}


KINDS = (
    Kind(2, "alert.destination.consecutive_failure", "level", _level),
    Kind(4, "alert.destination.disabled", "disabled_at", _disabled),
    Kind(8, "alert.destination.recovered", "recovered"),
    Kind(16, "alert.attempt.exhausted_retries", "exhausted"),
)


class Alert(Struct, frozen=True):
    kind: Kind
    details: Details


Verdict = list[Alert]


def disabled_at(recorded: Mapping[str, Any]) -> str | None:
    """For the `destination` in the events of the entry that disabled it.

    Those of a record without a `reason` may have been sent with none, and must keep their bytes.
    """
    return format_ms(recorded["disabled_at"]) if "reason" in recorded else None


def read_verdict(recorded: Mapping[str, Any]) -> Verdict:
    """`recorded` has the facts of each alert under the name of its kind."""
    return [
        Alert(kind, kind.details(recorded[kind.name])) for kind in KINDS if kind.name in recorded
    ]
