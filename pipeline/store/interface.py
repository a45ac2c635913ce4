"""What a type of store provides. Each method raises OutageError if it cannot serve now."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from pipeline.entry.parsing import Entry

SKIPPED = "a trigger or rule skipped the row"


class Query(Struct, frozen=True):
    tenant_id: str | None = None
    destination_id: str | None = None
    event_id: str | None = None
    attempt_id: str | None = None
    failed: bool | None = None
    since_us: int | None = None
    until_us: int | None = None  # exclusive


class Row(Struct, gc=False):
    time_us: int
    tenant_id: str
    destination_id: str
    event_id: str
    attempt_id: str
    failed: bool
    event: bytes
    attempt: bytes


class Writer(Protocol):
    """The batcher's side. Opening one creates or migrates the schema."""

    warnings: list[str]  # what an operator should know, though saving works

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        """One durable write that skips attempts saved before. Without `commit` it is undone.

        Raises EntryError, and saves none, for a failure that a row may be the cause of.
        """

    def check(self) -> None:
        """Finds an outage while there is nothing to save, and brings `warnings` up to date."""

    def delete_before(self, time_us: int, limit: int) -> int:
        """Deletes at most `limit` older rows, and returns how many."""

    def identity(self) -> str:
        """Text that is equal for nodes that save to the same place."""

    def close(self) -> None: ...


class Reader(Protocol):
    """The commands' side. Opening one changes nothing."""

    def search(self, query: Query, limit: int | None = None) -> Iterator[Row]:
        """Newest first, in constant memory. No transaction stays open while the caller is slow."""

    def count(self, query: Query) -> int: ...

    def close(self) -> None: ...
