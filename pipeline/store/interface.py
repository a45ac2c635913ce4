"""What a type of store provides. Each method raises OutageError if the store cannot serve now."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import msgspec
from msgspec import Struct

from pipeline.common.addresses import mask_url
from pipeline.entry.parsing import Entry
from pipeline.errors import LogmqError

SKIPPED = "a trigger or rule skipped the row"

# A row's position in the log is its time in µs, and then the store's own id to break ties.
Position = tuple[int, int | str]
# An attempt's identity is its id and its tenant's id.
Identity = tuple[str, str]
Grouping = Literal["tenant", "destination", "code", "topic", "hour", "day"]
# A number groups by periods of so many µs.
GroupBy = Grouping | int


class TooSlowError(LogmqError):
    """The reader has run for longer than the `seconds` that it was opened with."""


class ForeignPositionError(LogmqError):
    """The position came from another type of store, whose row ids have another form."""


class Query(Struct, frozen=True):
    tenant_id: str | None = None
    destination_id: str | None = None
    event_id: str | None = None
    attempt_id: str | None = None
    failed: bool | None = None
    since_us: int | None = None
    # A row at exactly this time does not match.
    until_us: int | None = None
    # No index covers the remaining filters, so the store reads them from each row's JSON.
    codes: tuple[str, ...] | None = None
    topic: str | None = None
    # The event's data has this ASCII text. A store may also match it elsewhere in the event.
    event_text: str | None = None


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
    def position(self) -> Position:
        return self.time_us, self.id

    def as_entry(self) -> Entry:
        """Returns an entry with enough to save the row again, or to build its event.

        The store keeps only the ids of a destination, so the entry has no more of it.
        """
        destination = {"id": self.destination_id, "tenant_id": self.tenant_id}
        return Entry(
            message_id=f"attempt {self.attempt_id} of {self.tenant_id}",
            size=len(self.event) + len(self.attempt),
            tenant_id=self.tenant_id,
            attempt_id=self.attempt_id,
            destination_id=self.destination_id,
            event_id=self.event_id,
            failed=bool(self.failed),
            attempt_number=1,
            eligible_for_retry=False,
            time_us=self.time_us,
            order_ns=0,
            event=self.event,
            attempt=self.attempt,
            destination=msgspec.json.encode(destination),
        )


def outline(row: Sequence[Any]) -> Entry:
    """Returns an entry with only what the alert rules need.

    The row has the fields of a `Row` up to `failed`, and then the attempt's number and whether its
    event may be retried. Those two may be text from the JSON, and None for a success.
    """
    _, time_us, tenant_id, destination_id, event_id, attempt_id, failed, number, is_eligible = row
    number = int(float(number or 1))
    # This runs for every entry, so the arguments are positional, which is faster.
    return Entry(
        "", 0, tenant_id, attempt_id, destination_id, event_id, bool(failed), number,
        is_eligible in (True, "true"), time_us, max(0, time_us * 1000), b"", b"", b"",
    )  # fmt: skip


class Tally(NamedTuple):
    # The key of an hour or a day is the time at which it starts, in µs.
    key: tuple[str | int, ...]
    attempts: int
    failed: int


class DeletedRow(NamedTuple):
    destination_id: str
    event_id: str
    attempt_id: str


class Shrinking(NamedTuple):
    # The caller should take the next step at once.
    has_more: bool
    # This tells the operator why the store cannot shrink, if it cannot.
    obstacle: str = ""


class Writer(Protocol):
    """Changes a store. Opening a writer creates or migrates the schema."""

    # These tell the operator of risks that do not stop the store from saving.
    warnings: list[str]

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        """Saves the entries durably, and skips attempts that are saved already.

        With `commit` off, this only tests whether the store accepts such rows, and leaves none. If
        a row may have caused a failure, this raises EntryError. After any error, a store without
        transactions may have saved some of the entries.
        """

    def check(self) -> None:
        """Tests the store, so that an idle node notices an outage, and updates `warnings`."""

    def delete_before(self, time_us: int, limit: int) -> int:
        """Takes one step of deleting the rows older than `time_us`, and returns how many went.

        A step deletes at most `limit` rows, unless the store is better at deleting all at once.
        """

    def shrink(self) -> Shrinking:
        """Takes one short step toward freeing the disk space of deleted rows."""

    def delete_tenant(self, tenant_id: str) -> Iterator[list[DeletedRow]]:
        """Deletes a tenant's rows, and yields them in short steps. The caller must take all."""

    def scrub(self, *, at_any_size: bool) -> str | None:
        """Removes the bytes of deleted rows from the store's files.

        Returns None on success, or else tells the operator where such bytes remain.
        """

    def identity(self) -> str:
        """Returns a string that is equal on all nodes that save to the same store."""

    def close(self) -> None: ...


class Target(Writer, Protocol):
    """A writer that `store copy` can copy to."""

    def saved_among(self, attempts: Mapping[Identity, int]) -> set[Identity]:
        """Returns the attempts that the store has already. Each is given with its time in µs."""


class Searcher(Protocol):
    def search(
        self, query: Query, limit: int | None = None, before: Position | None = None
    ) -> Iterator[Row]:
        """Yields the matching rows older than `before`, newest first, in constant memory."""

    def count(self, query: Query) -> int: ...

    def tally(self, query: Query, by: GroupBy) -> list[Tally]:
        """Returns the counts of each group of matching rows, in no particular order."""


class Reader(Searcher, Protocol):
    """Queries a store. Opening a reader changes nothing, and it keeps no transaction open."""

    def time_of_failure(self, rank: int) -> int | None:
        """Returns the time of the failure that has so many newer ones, or None if there is none."""

    def outlines(self, since_us: int, until_us: int) -> Iterator[Entry]:
        """Yields the entries of that time as `outline` makes them, oldest first."""

    def contents(self) -> Iterator[dict[Position, Identity]]:
        """Yields, in pages, the position and identity of each row that the store has now.

        Rows with the same time come in the order of their positions, so a copy keeps that order.
        """

    def rows_at(self, positions: Sequence[Position]) -> list[Row]:
        """Returns the rows that still exist at these positions, newest first."""

    def close(self) -> None: ...


class Store(ABC):
    """A store at a URL. The constructor neither connects nor imports the client library."""

    # Importing this module loads all that a writer needs, including the client library.
    writer_module: ClassVar[str]
    # This is true if a second writer would only wait for the first writer's lock.
    has_one_writer: ClassVar[bool] = False
    # Such a store tests a column of many rows quickly, but is slow to fetch scattered whole rows.
    is_columnar: ClassVar[bool] = False
    # A store that suffers from frequent small writes has a default of its own for `batch.timeout`.
    batch_timeout: ClassVar[float | None] = None

    def __init__(self, url: str, ca_file: str = "") -> None:
        self.url = url
        self.ca_file = ca_file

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

    def check(self, where: str) -> None:
        """Raises SettingsError if the client library is missing, or the section `where` is bad."""

    def open_writer(self) -> Writer:
        return self.open_target()
