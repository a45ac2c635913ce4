"""The values that the stages work on."""

from enum import IntEnum

from msgspec import Struct

from pipeline.entry.parsing import SEPARATOR, ids_of
from pipeline.flow.record import Progress, Record

# The reasons for which a sink's `when_full` defers or drops an event.
FALLEN_BEHIND = ("behind", "circuit_open", "buffer_full")


class Outcome(IntEnum):
    """The kind of a send's end, which the transport decides."""

    ACCEPTED = 0
    FAILED = 1  # the sink's outage; a send was made, and spends a try
    REFUSED = 2  # the event's fault, says the sink; it too spends a try
    DEFERRED = 3  # not sent; waits in the broker
    DROPPED = 4
    UNDELIVERABLE = 5  # no further try can help
    TOO_LARGE = 6  # as REFUSED, but however many there are, no sign of an outage
    THROTTLED = 7  # the sink asks for less; it backs off, but spends no try


class Result(Struct, array_like=True, frozen=True, gc=False):
    outcome: Outcome
    reply: str = ""
    retry_after: float = 0
    is_overload: bool = False  # whether sending less might have helped


ERASED = Result(Outcome.DROPPED, "erased")  # as its tenant was


class DeliveryTag(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """Names one pass of one entry through the window. A first pass has only the message id."""

    message_id: str
    key: str = ""  # of the entry's record
    sink: str = ""  # Each sink retries by itself.
    serial: str = ""  # tells this retry from the entry's earlier ones

    @property
    def is_retry(self) -> bool:
        return bool(self.sink)


class EventRef(Struct, array_like=True, gc=False):
    """All that the collector needs to know about one event for one sink."""

    tag: DeliveryTag
    key: str
    parts: int  # how many events the pass has, over all sinks
    sink: str
    kind: int
    tries: int
    subject: str  # tenant, destination and attempt, for the logs
    is_urgent: bool = False  # whether its entry raised an alert

    @property
    def destination(self) -> str:
        return destination_of(self.subject)

    def ids(self) -> dict[str, str]:
        return ids_of(self.subject)


def destination_of(subject: str) -> str:
    return SEPARATOR.join(subject.split(SEPARATOR)[:2])


class Event(Struct, array_like=True, gc=False):
    ref: EventRef
    id: str
    body: bytes
    size: int  # as a line of NDJSON
    weight: int  # the bytes that it holds: its own, or its entry's part of the window if more


class Retry(Struct, array_like=True):
    """A parked entry, read again for one sink."""

    tag: DeliveryTag
    body: bytes
    record: Record
    probe: bool = False

    @property
    def progress(self) -> Progress:
        return self.record.sinks[self.tag.sink]

    def whole_ref(self) -> EventRef:
        """Stands for all that the entry owes the sink."""
        tag = self.tag
        progress = self.progress
        subject = self.record.subject
        return EventRef(tag, tag.key, 1, tag.sink, progress.owed, progress.tries, subject)


class Ack(Struct, array_like=True, gc=False):
    tag: DeliveryTag
    key: str = ""  # of the record that starts to expire, unless another message carries the entry


class Rejection(Struct):
    """An entry that is to be dead-lettered at once."""

    message_id: str
    reason: str
    ids: dict[str, str] = {}  # of the tenant, destination and attempt, for the logs


class SinkEvents(Struct, array_like=True):
    """Events for one sink, by how they came."""

    fresh: list[Event] = []
    retries: list[Event] = []
    probes: list[Event] = []
