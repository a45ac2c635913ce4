"""What a type of store provides. Each method raises OutageError if it cannot serve now."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol

import msgspec
from msgspec import Struct

from pipeline.common.addresses import mask_url
from pipeline.entry.parsing import Entry
from pipeline.errors import LogmqError

SKIPPED = "a trigger or rule skipped the row"

Place = tuple[int, int | str]  # a row's time, and the store's own id, which breaks ties
Identity = tuple[str, str]  # an attempt's id and its tenant's
Grouping = Literal["tenant", "destination", "code", "topic", "hour", "day"]


class TooSlowError(LogmqError):
    """A reader has used up its seconds."""


class ForeignPlaceError(LogmqError):
    """The place is one of another type of store."""


class Query(Struct, frozen=True):
    tenant_id: str | None = None
    destination_id: str | None = None
    event_id: str | None = None
    attempt_id: str | None = None
    failed: bool | None = None
    since_us: int | None = None
    until_us: int | None = None  # exclusive
    # No index has these two: they are read from each row's JSON.
    codes: tuple[str, ...] | None = None
    topic: str | None = None


class Row(Struct, gc=False):
    id: int | str
    time_us: int
    tenant_id: str
    destination_id: str
    event_id: str
    attempt_id: str
    failed: bool
    event: bytes
    attempt: bytes

    @property
    def place(self) -> Place:
        return self.time_us, self.id

    def as_entry(self) -> Entry:
        """Enough to save it again, or to build its event. Of its destination, only ids are kept."""
        name = f"attempt {self.attempt_id} of {self.tenant_id}"
        size = len(self.event + self.attempt)
        ids = self.tenant_id, self.attempt_id, self.destination_id, self.event_id
        destination = msgspec.json.encode({"id": self.destination_id, "tenant_id": self.tenant_id})
        texts = self.event, self.attempt, destination
        return Entry(name, size, *ids, bool(self.failed), 1, False, self.time_us, 0, *texts)


class Tally(NamedTuple):
    key: tuple[str | int, ...]  # of a time, its first µs
    attempts: int
    failed: int


class Erased(NamedTuple):
    destination_id: str
    event_id: str
    attempt_id: str


class Shrinking(NamedTuple):
    has_more: bool  # whether another step is due at once
    obstacle: str = ""  # what keeps the store from shrinking, in words


class Writer(Protocol):
    """The side that changes it. Opening one creates or migrates the schema."""

    warnings: list[str]  # what an operator should know, though saving works

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        """One durable write that skips attempts saved before. Without `commit` it is undone.

        Raises EntryError, and saves none, for a failure that a row may be the cause of.
        """

    def check(self) -> None:
        """Finds an outage while there is nothing to save, and brings `warnings` up to date."""

    def delete_before(self, time_us: int, limit: int) -> int:
        """Deletes at most `limit` older rows, and returns how many."""

    def shrink(self) -> Shrinking:
        """One short step of giving the space of deleted rows back to the disk."""

    def erase(self, tenant_id: str) -> Iterator[list[Erased]]:
        """Deletes a tenant's rows, a short transaction for each item."""

    def scrub(self, *, at_any_size: bool) -> str | None:
        """Rids its files of what was deleted. Returns what it had to leave, in words."""

    def identity(self) -> str:
        """Text that is equal for nodes that save to the same place."""

    def close(self) -> None: ...


class Target(Writer, Protocol):
    """Of `store copy`."""

    def saved_among(self, attempts: Sequence[Identity]) -> set[Identity]: ...


class Reader(Protocol):
    """The side that asks. Opening one changes nothing, and no transaction outlasts a step."""

    def search(
        self, query: Query, limit: int | None = None, before: Place | None = None
    ) -> Iterator[Row]:
        """Newest first, in constant memory."""

    def count(self, query: Query) -> int: ...

    def tally(self, query: Query, by: Grouping) -> list[Tally]:
        """In no order."""

    def contents(self) -> Iterator[dict[Place, Identity]]:
        """The rows that are there now, in pages. Those of one time come in the order of places."""

    def rows_at(self, places: Sequence[Place]) -> list[Row]:
        """Those that are still there, newest first."""

    def close(self) -> None: ...


class Store(ABC):
    """A store at a URL. Making one neither connects nor imports the client library."""

    # Whether a second writer would only wait for the first one's lock.
    has_one_writer: ClassVar[bool] = False

    def __init__(self, url: str) -> None:
        self.url = url

    @property
    def name(self) -> str:
        """Names the store in messages, with its secrets masked."""
        return mask_url(self.url)

    @abstractmethod
    def open_writer(self) -> Writer: ...

    @abstractmethod
    def open_target(self) -> Target: ...

    @abstractmethod
    def open_reader(self, seconds: float | None = None) -> Reader:
        """Returns a reader whose methods raise TooSlowError once `seconds` have gone by."""

    @abstractmethod
    def is_same_as(self, other: "Store") -> bool:
        """Returns whether the URLs alone show that both stores hold the same rows."""

    def copy_warnings(self) -> list[str]:
        """Returns a warning for each kind of data that `store copy` cannot take from this store."""
        return []


class OwnStore(Store):
    """A type of store whose schema is logmq's own. `store.url` chooses the type by its scheme."""

    SCHEMES: ClassVar[tuple[str, ...]]
    URL_PATTERN: ClassVar[str]
    URL_EXAMPLE: ClassVar[str]

    def check_client(self, where: str) -> None:
        """Raises SettingsError if the client library is not installed."""

    def open_writer(self) -> Writer:
        return self.open_target()
