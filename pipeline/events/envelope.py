"""Builds an event's id and its JSON envelope."""

from json.encoder import encode_basestring as quoted

import msgspec

from pipeline.alerts.verdict import KINDS, WIDESPREAD_TOPICS, Details
from pipeline.entry.parsing import Entry

# This is the kind of the event that every entry gets. The other bits are kinds of alert.
ATTEMPT = 1
# Index this with an entry's `failed`.
ATTEMPT_TOPICS = ("attempt.success", "attempt.failed")
TOPICS = (*ATTEMPT_TOPICS, *(kind.topic for kind in KINDS))
FIELDS = ("id", "topic", "time", "tenant_id", "deployment_id", "data")


def event_id(key: str, kind: int) -> str:
    return f"{key}_{kind}"


def kind_of_id(event_id: str) -> int:
    return int(event_id.rpartition("_")[2])


def topic_of_id(event_id: str) -> str | None:
    """Returns the topic of the alert that has this event id, or None if it is not an alert."""
    return next((kind.topic for kind in KINDS if event_id.endswith(f"_{kind.bit}")), None)


class Envelopes:
    """Builds events from recorded facts alone, so that a repeat has the same bytes."""

    def __init__(self, deployment_id: str) -> None:
        self._deployment = f'"deployment_id":{quoted(deployment_id)},' if deployment_id else ""

    def build(
        self, entry: Entry, event_id: str, topic: str, time: str, details: Details | None = None
    ) -> bytes:
        # A receiver that passes events on by tenant must not pass these to the entry's.
        tenant = '""' if details and topic in WIDESPREAD_TOPICS else quoted(entry.tenant_id)
        head = (
            f'{{"id":"{event_id}","topic":"{topic}","time":"{time}","tenant_id":{tenant},'
            f'{self._deployment}"data":{{"tenant_id":{tenant},"event":'
        )
        more = b"," + msgspec.json.encode(details)[1:-1] if details else b""
        return b"".join(
            (head.encode(), entry.event, b',"attempt":', entry.attempt,
             b',"destination":', entry.destination, more, b"}}")
        )  # fmt: skip


def topic_of(body: bytes) -> str:
    return _leading_field(body, 1)


def time_of(body: bytes) -> str:
    return _leading_field(body, 2)


def _leading_field(body: bytes, index: int) -> str:
    """Returns one of the first string fields of an event from `build`, without parsing JSON."""
    return body[:200].split(b'"')[4 * index + 3].decode()
