"""What a type of source provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

from msgspec import Struct

from pipeline.errors import OutageError
from pipeline.flow.relay import Held
from pipeline.sources.keys import SourceKeys

# A broker that answers nothing for this many seconds is in an outage.
SILENCE_TIMEOUT = 5.0
DEPTH_INTERVAL = 1.0
BACKOFF_AFTER_FAULT = 1.0


class QueueDepth(Struct, frozen=True):
    # This many messages wait for a consumer.
    backlog: int
    # This is None if the broker does not count its consumers.
    consumers: int | None = None
    # Consumers hold this many unacked messages. It is 0 if the broker does not count them.
    held: int = 0
    # logmq asked the broker at this time, on the monotonic clock.
    at: float = 0
    # If the broker gives no counts, `backlog` is 0 and `held` covers only this consumer's messages.
    is_counted: bool = True


class Room(Struct, frozen=True):
    """How many more messages, and bytes, the source may hold."""

    count: int
    bytes: int


class Arrivals(Struct):
    messages: list[Held] = []
    # The connection was lost, and the broker requeued every message that arrived before these.
    is_fresh_start: bool = False


class Consumer(Protocol):
    """Takes messages from a queue, and acks or rejects them.

    Only `close` may block. No method raises when the broker fails: the consumer sets `outage`.
    """

    outage: OutageError | None
    depth: QueueDepth | None
    # The source acks a message within this many seconds, well before the broker would requeue it.
    max_hold_seconds: float
    # If the consumer knows why its dead-letter queue cannot be used, this says what to do.
    why_cannot_reject: str

    @property
    def can_reject(self) -> bool:
        """Whether a dead-letter queue was found, or the settings say that one exists."""

    def step(self, now: float, room: Room, *, taking: bool) -> Arrivals:
        """Does the work that is due, and returns the messages that have arrived.

        Once `taking` is off, only messages that were already on their way still arrive.
        """

    def ack(self, messages: Sequence[Held], now: float) -> None: ...

    def reject(self, messages: Sequence[Held], now: float) -> None:
        """Sends the messages to the broker's own dead-letter queue."""

    def take_rejected(self) -> list[Held]:
        """Returns the messages that have gone to the dead-letter queue since the last call."""

    def is_quiet(self) -> bool:
        """Returns whether no more messages or acks are on their way."""

    def fileno(self) -> int:
        """Returns a descriptor that becomes readable when `step` has work to do."""

    def wake_at(self) -> float:
        """Returns the time at which to call `step` even if the descriptor is not readable."""

    def close(self) -> None:
        """Waits briefly for the last acks to be sent, before the process ends."""


class Source(ABC):
    """A queue on another broker. Only `open` and `ask_depth` import the client library."""

    # Only the types that list one of these keys allow it to be set.
    OWN_KEYS: ClassVar[tuple[str, ...]] = ()
    # If the broker never counts its backlog, `status` gives this reason.
    why_uncounted: ClassVar[str] = ""

    def __init__(self, keys: SourceKeys) -> None:
        self._keys = keys

    @property
    @abstractmethod
    def name(self) -> str:
        """Names the queue in messages, for example "the SQS queue logs"."""

    @abstractmethod
    def check(self, where: str) -> None:
        """Raises SettingsError if the keys are not valid for this type."""

    def check_unused(self, where: str) -> None:  # noqa: B027 (A type may have no URLs of its own.)
        """Raises SettingsError if the keys choose another type, but have a URL for this one."""

    @abstractmethod
    def open(self, capacity: Room) -> Consumer:
        """Returns a consumer that holds no more than `capacity` at once."""

    @abstractmethod
    def ask_depth(self) -> QueueDepth:
        """Returns the queue's depth without taking a message. Raises OutageError."""
