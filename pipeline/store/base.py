"""What every log store does, and the parts that need no knowledge of a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib.resources import files

from msgspec import Struct

from pipeline.entry.parsing import Entry
from pipeline.errors import LogmqError

_PAGE = 1000
Cursor = tuple[int, int]  # a row's time and id


class RefusedError(LogmqError):
    """The store works, but will not take something in this batch."""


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


COLUMNS = ", ".join(Row.__struct_fields__)


class Store(ABC):
    """Each method raises UnavailableError if the store cannot serve now."""

    @abstractmethod
    def save(self, entries: Sequence[Entry]) -> None:
        """One durable write that skips attempts saved before. May raise RefusedError."""

    @abstractmethod
    def delete_before(self, time_us: int, limit: int) -> int: ...

    @abstractmethod
    def count(self, query: Query) -> int: ...

    @abstractmethod
    def identity(self) -> str:
        """Text that is equal for nodes that save to the same place."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _page(self, query: Query, before: Cursor | None, limit: int) -> list[Cursor]: ...

    @abstractmethod
    def _rows(self, ids: Sequence[int]) -> list[Row]:
        """Newest first."""

    def search(self, query: Query, limit: int | None = None) -> Iterator[Row]:
        """Newest first, in constant memory. No transaction stays open while the caller is slow."""
        before, remaining = None, limit or float("inf")
        while remaining and (page := self._page(query, before, int(min(remaining, _PAGE)))):
            for first in range(0, len(page), 50):
                yield from self._rows([row_id for _, row_id in page[first : first + 50]])
            before, remaining = page[-1], remaining - len(page)

    def save_all_but_refused(self, entries: Sequence[Entry]) -> dict[str, str]:
        """Halves a refused batch down to its culprits. Returns their reasons, by message id."""
        try:
            self.save(entries)
        except RefusedError as error:
            if len(entries) == 1:
                return {entries[0].message_id: f"the store refused the entry: {error}"}
            middle = len(entries) // 2
            refused = self.save_all_but_refused(entries[:middle])
            return refused | self.save_all_but_refused(entries[middle:])
        return {}


def conditions(query: Query, before: Cursor | None, mark: str) -> tuple[str, list[object]]:
    """A WHERE clause and its values. `mark` is the driver's placeholder."""
    tests = {
        "tenant_id =": query.tenant_id,
        "destination_id =": query.destination_id,
        "event_id =": query.event_id,
        "attempt_id =": query.attempt_id,
        "failed =": query.failed,
        "time_us >=": query.since_us,
        "time_us <": query.until_us,
    }
    clauses = [f"{test} {mark}" for test, value in tests.items() if value is not None]
    values: list[object] = [value for value in tests.values() if value is not None]
    if before:
        clauses.append(f"time_us <= {mark} AND (time_us < {mark} OR id < {mark})")
        values += [before[0], *before]
    return " AND ".join(clauses) or "true", values


def migrations(folder: str) -> list[str]:
    """A schema's steps in order. Its version is the number of them that have been run."""
    steps = sorted((files("pipeline") / "schemas" / folder).iterdir(), key=lambda step: step.name)
    return [step.read_text() for step in steps]


def check_version(what: str, found: int, latest: int) -> None:
    if found > latest:
        raise LogmqError(
            f"{what} has schema version {found}, and this release reads up to {latest}; "
            "upgrade logmq"
        )
