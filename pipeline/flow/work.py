"""The values that the stages work on."""

from enum import IntEnum

from msgspec import Struct

from pipeline.entry.parsing import SEPARATOR, ids_of
from pipeline.entry.partition import MAIN
from pipeline.flow.record import Progress, Record

# For these reasons, a sink's `when_full` defers or drops an event.
FALLEN_BEHIND = ("behind", "circuit_open", "buffer_full")
# For this reason, an alert is deferred until its digest is due. It stays in the record or the row
# as the sink's last reply, by which the alert is known when it comes back.
GATHERED = "digest"


class Outcome(IntEnum):
    """How an attempt to send an event ended."""

    ACCEPTED = 0
    # The sink is at fault. A send was made, so this spends a try.
    FAILED = 1
    # The sink says that the event is at fault. This spends a try too.
    REFUSED = 2
    # No send was made, and the entry waits in the broker.
    DEFERRED = 3
    DROPPED = 4
    # No further try could help.
    UNDELIVERABLE = 5
    # This is like REFUSED, but even a long run of these is no sign that the sink is down.
    TOO_LARGE = 6
    # The sink asks for less. The event backs off, but spends no try.
    THROTTLED = 7


class Result(Struct, array_like=True, frozen=True, gc=False):
    outcome: Outcome
    reply: str = ""
    retry_after: float = 0
    # This says whether sending less at once might have helped.
    is_overload: bool = False


OUTDATED = Result(Outcome.DROPPED, "its incident has changed since")


class DeliveryTag(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """Identifies one stay of an entry in the window, from a read until it is settled.

    After the first read it has only the message id. Each sink retries by itself, so a retry's tag
    also has the sink, the key of the entry's record, and a serial that no earlier retry had.
    """

    message_id: str
    key: str = ""
    sink: str = ""
    serial: str = ""

    @property
    def is_retry(self) -> bool:
        return bool(self.sink)


class EventRef(Struct, array_like=True, gc=False):
    """All that the collector needs to know about one event for one sink."""

    tag: DeliveryTag
    key: str
    # The collector settles the tag when it has this many outcomes, from all the sinks together.
    event_count: int
    sink: str
    kind: int
    tries: int
    # This has the ids of the tenant, the destination and the attempt.
    subject: str
    # The events of an entry that raised an alert go before others.
    is_urgent: bool = False
    # This partition's collector settles the tag.
    partition: int = MAIN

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
    # This is its size as a line of NDJSON.
    size: int
    # It keeps its entry in the window, so it counts for the entry's size if that is larger.
    weight: int


class Retry(Struct, array_like=True):
    """A parked entry that has been read again for one sink."""

    tag: DeliveryTag
    body: bytes
    record: Record
    is_probe: bool = False
    # Its alerts were gathered for a digest that is now due, or wait behind such an alert.
    is_for_digest: bool = False

    @property
    def progress(self) -> Progress:
        return self.record.sinks[self.tag.sink]

    def whole_ref(self, partition: int = MAIN) -> EventRef:
        """Returns one ref for all of the entry's events that the sink has yet to accept."""
        return EventRef(
            tag=self.tag,
            key=self.tag.key,
            event_count=1,
            sink=self.tag.sink,
            kind=self.progress.owed,
            tries=self.progress.tries,
            subject=self.record.subject,
            is_urgent=bool(self.record.raised),
            partition=partition,
        )


class Ack(Struct, array_like=True, gc=False):
    tag: DeliveryTag
    # This record starts to expire. A copy has no key, since the record is another message's.
    key: str = ""


class Told(Struct, gc=False):
    """Says that a sink has accepted an alert, which the history keeps."""

    event_id: str
    sink: str


class Rejection(Struct):
    """An entry that is to be dead-lettered at once."""

    message_id: str
    reason: str
    # The log line gets these ids of the tenant, the destination and the attempt.
    ids: dict[str, str] = {}


class SinkEvents(Struct, array_like=True):
    """Events for one sink, by how they were read."""

    fresh: list[Event] = []
    retries: list[Event] = []
    probes: list[Event] = []
    for_digest: list[Event] = []

    def all(self) -> list[Event]:
        return self.retries + self.for_digest + self.probes + self.fresh
