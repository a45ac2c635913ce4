"""Operator events: which ones a verdict raises, and their bytes."""

from json.encoder import encode_basestring as quoted

import msgspec
from msgspec import Struct

from pipeline.entry.parsing import Entry
from pipeline.entry.times import format_ms

# An entry has at most one event of each kind. Records in Redis store sets of these bits, and
# event ids end in them, so the values are fixed.
ATTEMPT, CONSECUTIVE_FAILURE, DISABLED, RECOVERED, EXHAUSTED_RETRIES = 1, 2, 4, 8, 16

ALERT_TOPICS = {
    CONSECUTIVE_FAILURE: "alert.destination.consecutive_failure",
    DISABLED: "alert.destination.disabled",
    RECOVERED: "alert.destination.recovered",
    EXHAUSTED_RETRIES: "alert.attempt.exhausted_retries",
}
TOPICS = ("attempt.success", "attempt.failed", *ALERT_TOPICS.values())


class Level(Struct, frozen=True):
    current: int
    max: int
    threshold: int


class Verdict(Struct, frozen=True):
    """The alerts that an entry raised when it was judged."""

    level: Level | None = None
    disabled_at: int | None = None
    recovered: bool = False
    exhausted: bool = False

    def alerts(self) -> list[int]:
        raised = {
            CONSECUTIVE_FAILURE: self.level is not None,
            DISABLED: self.disabled_at is not None,
            RECOVERED: self.recovered,
            EXHAUSTED_RETRIES: self.exhausted,
        }
        return [kind for kind, is_raised in raised.items() if is_raised]


def topic_of(entry: Entry, kind: int) -> str:
    return TOPICS[entry.failed] if kind == ATTEMPT else ALERT_TOPICS[kind]


def event_id(key: str, kind: int) -> str:
    return f"{key}_{kind}"


def details(kind: int, verdict: Verdict) -> dict[str, object]:
    """The fields that an alert adds to `data`."""
    if kind == CONSECUTIVE_FAILURE:
        return {"consecutive_failures": msgspec.to_builtins(verdict.level)}
    if kind == DISABLED and verdict.disabled_at is not None:
        return {"disabled_at": format_ms(verdict.disabled_at), "reason": "consecutive_failure"}
    return {}


class Envelopes:
    """Builds events from recorded facts alone, so that a repeat has the same bytes."""

    def __init__(self, deployment_id: str) -> None:
        self._deployment = f'"deployment_id":{quoted(deployment_id)},' if deployment_id else ""

    def build(
        self, entry: Entry, event_id: str, topic: str, time: str, extra: bytes = b""
    ) -> bytes:
        tenant = quoted(entry.tenant_id)
        head = (
            f'{{"id":"{event_id}","topic":"{topic}","time":"{time}","tenant_id":{tenant},'
            f'{self._deployment}"data":{{"tenant_id":{tenant},"event":'
        )
        return b"".join(
            (head.encode(), entry.event, b',"attempt":', entry.attempt,
             b',"destination":', entry.destination, extra, b"}}")
        )  # fmt: skip


def extra_fields(kind: int, verdict: Verdict | None) -> bytes:
    fields = details(kind, verdict) if verdict else None
    return b"," + msgspec.json.encode(fields)[1:-1] if fields else b""
