"""What a type of source provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from pipeline.errors import OutageError
from pipeline.flow.relay import Held
from pipeline.sources.keys import SourceKeys

SILENCE = 5.0  # A broker that answers nothing for this long is in an outage.
DEPTH_INTERVAL = 1.0
REST_AFTER_FAULT = 1.0


class QueueDepth(Struct, frozen=True):
    backlog: int  # messages that no consumer has
    consumers: int | None = None  # if the broker says
    held: int = 0  # messages that some consumer has, if the broker says
    at: float = 0  # when it was asked, on the monotonic clock
    is_counted: bool = True  # If not, `backlog` is 0, and `held` is only this consumer's.


class Room(Struct, frozen=True):
    """How much more the source may hold."""

    count: int
    bytes: int


class Arrivals(Struct):
    messages: list[Held] = []
    is_fresh_start: bool = False  # The broker took back all that came before these.


class Consumer(Protocol):
    """No method blocks, and none raises for what the broker does: that is `outage`."""

    outage: OutageError | None
    depth: QueueDepth | None
    longest_hold: float  # well within the time after which the broker takes a message back

    @property
    def can_reject(self) -> bool:
        """Whether a dead-letter queue is known, or said, to take a rejected message."""

    def step(self, now: float, room: Room, *, taking: bool) -> Arrivals:
        """Once `taking` is off, only what was already on its way still arrives."""

    def ack(self, messages: Sequence[Held], now: float) -> None: ...

    def reject(self, messages: Sequence[Held], now: float) -> None:
        """To the broker's own dead-letter queue."""

    def take_rejected(self) -> list[Held]:
        """Those that have gone to that queue since the last call."""

    def is_quiet(self) -> bool:
        """Whether nothing more is on its way, in either direction."""

    def fileno(self) -> int:
        """Readable when `step` has work to do."""

    def wake_at(self) -> float:
        """When to call `step` even if nothing is readable."""

    def close(self) -> None:
        """Waits a moment for the last acks to leave."""


class Source(ABC):
    """A queue on another broker. Only `open` and `ask_depth` import the client library."""

    def __init__(self, keys: SourceKeys) -> None:
        self._keys = keys

    @property
    @abstractmethod
    def name(self) -> str:
        """Names the queue in messages, for example "the SQS queue logs"."""

    @abstractmethod
    def check(self, where: str) -> None:
        """Raises SettingsError if the keys are not valid for this type."""

    def check_unused(self, where: str) -> None:  # noqa: B027 (A type may have no keys of its own.)
        """Raises SettingsError if the keys choose another type, but set what only this one uses."""

    @abstractmethod
    def open(self, capacity: Room) -> Consumer:
        """Returns a consumer that holds no more than `capacity` at once."""

    @abstractmethod
    def ask_depth(self) -> QueueDepth:
        """Returns the queue's depth without taking a message. Raises OutageError."""
