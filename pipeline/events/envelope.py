"""An event's id, topic and bytes."""

from json.encoder import encode_basestring as quoted

import msgspec

from pipeline.alerts.verdict import KINDS, Details
from pipeline.entry.parsing import Entry

ATTEMPT = 1  # the kind of the event that every entry has; alerts have the other bits
ATTEMPT_TOPICS = ("attempt.success", "attempt.failed")  # by whether it failed
TOPICS = (*ATTEMPT_TOPICS, *(kind.topic for kind in KINDS))
FIELDS = ("id", "topic", "time", "tenant_id", "deployment_id", "data")


def event_id(key: str, kind: int) -> str:
    return f"{key}_{kind}"


def topic_of_id(event_id: str) -> str | None:
    """Of an alert."""
    return next((kind.topic for kind in KINDS if event_id.endswith(f"_{kind.bit}")), None)


class Envelopes:
    """Builds events from recorded facts alone, so that a repeat has the same bytes."""

    def __init__(self, deployment_id: str) -> None:
        self._deployment = f'"deployment_id":{quoted(deployment_id)},' if deployment_id else ""

    def build(
        self, entry: Entry, event_id: str, topic: str, time: str, details: Details | None = None
    ) -> bytes:
        tenant = quoted(entry.tenant_id)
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
    return _in_head(body, 1)


def time_of(body: bytes) -> str:
    return _in_head(body, 2)


def _in_head(body: bytes, field: int) -> str:
    """One of the first fields of an event that `build` made, without parsing it."""
    return body[:200].split(b'"')[4 * field + 3].decode()
