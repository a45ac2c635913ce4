"""What travels between the stages.

A ticket names one pass of one entry through the window. On a first pass it is the message id. On a
retry it is "<message id> <record key> <serial> <sink>", since each sink retries by itself.
"""

from enum import IntEnum

from msgspec import Struct

from pipeline.entry.parsing import ID_NAMES, SEPARATOR, Entry
from pipeline.flow.record import Record


class Fate(IntEnum):
    ACCEPTED = 0
    FAILED = 1  # a send was made, and spends a try
    REFUSED = 2  # as FAILED, but the sink blames the content
    DEFERRED = 3  # not sent; waits in the broker
    DROPPED = 4
    UNDELIVERABLE = 5  # no further try can help


class Result(Struct, array_like=True, frozen=True, gc=False):
    fate: Fate
    reply: str = ""
    retry_after: float = 0


class Label(Struct, array_like=True, gc=False):
    """All that the collector needs to know about one event for one sink."""

    ticket: str
    key: str
    parts: int  # how many labels the ticket has
    sink: str
    kind: int
    tries: int
    subject: str  # tenant, destination and attempt, for the logs

    def ids(self) -> dict[str, str]:
        return (
            dict(zip(ID_NAMES, self.subject.split(SEPARATOR), strict=True)) if self.subject else {}
        )


class Parcel(Struct, array_like=True, gc=False):
    label: Label
    event_id: str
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


class Signals(Struct, array_like=True):
    """Control that travels in line with the work, so that it cannot overtake it."""

    flush: bool = False  # the window is exhausted: partial batches go at once
    echo: bool = False  # to be passed on to the batcher once the work before it is in hand
    circuits: dict[str, int] = {}


class Batch(Struct, array_like=True):
    """Batcher to shard."""

    entries: list[Entry] = []
    retries: list[Retry] = []
    signals: Signals | None = None


class Consignment(Struct, array_like=True):
    """One sink's part of a shipment."""

    fresh: list[Parcel] = []
    retries: list[Parcel] = []
    probes: list[Parcel] = []


class Shipment(Struct, array_like=True):
    """Shard to delivery."""

    sinks: dict[str, Consignment] = {}
    signals: Signals | None = None


class Report(Struct, array_like=True):
    """Any stage to the collector."""

    outcomes: list[tuple[Result, list[Label]]] = []
    finished: list[tuple[str, str]] = []  # (ticket, record key or ""): nothing to send, so ack
    released: list[str] = []  # tickets of entries that turned out to be parked already
    rejections: list[Rejection] = []
    spent_buffers: list[str] = []  # sinks whose disk buffer holds events that are out of tries
    circuits: dict[str, int] = {}
    echoes: int = 0


class Credit(Struct, array_like=True):
    """Collector to batcher."""

    tickets: list[str] = []
    parked: dict[str, float] = {}  # by sink, the seconds until its soonest newly parked entry
    bounced: set[str] = set()  # sinks that sent a retry back unsent
    circuits: dict[str, int] = {}
    echoes: int = 0


def is_retry(ticket: str) -> bool:
    return " " in ticket


def message_id_of(ticket: str) -> str:
    return ticket.partition(" ")[0]
