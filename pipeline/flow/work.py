"""What travels between the stages.

A ticket names one pass of one entry through the window. On a first pass it is the message id. On a
retry it is "<message id> <record key> <serial> <sink>", since each sink retries by itself.
"""

from enum import IntEnum

from msgspec import Struct

from pipeline.entry.parsing import ID_NAMES, SEPARATOR
from pipeline.flow.record import Record


class Outcome(IntEnum):
    ACCEPTED = 0
    FAILED = 1  # a send was made, and spends a try
    REFUSED = 2  # as FAILED, but the sink blames the content
    DEFERRED = 3  # not sent; waits in the broker
    DROPPED = 4
    UNDELIVERABLE = 5  # no further try can help


class Result(Struct, array_like=True, frozen=True, gc=False):
    outcome: Outcome
    reply: str = ""
    retry_after: float = 0


class EventRef(Struct, array_like=True, gc=False):
    """All that the collector needs to know about one event for one sink."""

    ticket: str
    key: str
    parts: int  # how many refs the ticket has
    sink: str
    kind: int
    tries: int
    subject: str  # tenant, destination and attempt, for the logs

    def ids(self) -> dict[str, str]:
        return (
            dict(zip(ID_NAMES, self.subject.split(SEPARATOR), strict=True)) if self.subject else {}
        )


class Event(Struct, array_like=True, gc=False):
    ref: EventRef
    id: str
    body: bytes
    size: int  # as a line of NDJSON
    weight: int  # the bytes that it holds: its own, or its entry's part of the window if more


class Retry(Struct, array_like=True):
    """A parked entry, read again for one sink."""

    ticket: str
    key: str
    sink: str
    body: bytes
    record: Record
    probe: bool = False


class Rejection(Struct, array_like=True):
    message_id: str
    reason: str
    ids: dict[str, str] = {}  # of the tenant, destination and attempt, for the logs


class SinkEvents(Struct, array_like=True):
    """Events for one sink, by how they came."""

    fresh: list[Event] = []
    retries: list[Event] = []
    probes: list[Event] = []


def is_retry(ticket: str) -> bool:
    return " " in ticket


def message_id_of(ticket: str) -> str:
    return ticket.partition(" ")[0]
