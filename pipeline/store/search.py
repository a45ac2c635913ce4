"""Searching, as far as it is the same in SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from pipeline.store.interface import Query, Row

Cursor = tuple[int, int]  # a row's time and id
COLUMNS = ", ".join(Row.__struct_fields__)
NEWEST_FIRST = "ORDER BY time_us DESC, id DESC"

_PAGE = 1000
_ROWS_AT_ONCE = 50  # A row may be megabytes.


class PagedSearch(ABC):
    def search(self, query: Query, limit: int | None = None) -> Iterator[Row]:
        before, remaining = None, limit or float("inf")
        while remaining and (page := self._page(query, before, int(min(remaining, _PAGE)))):
            for first in range(0, len(page), _ROWS_AT_ONCE):
                yield from self._rows([row for _, row in page[first : first + _ROWS_AT_ONCE]])
            before, remaining = page[-1], remaining - len(page)

    @abstractmethod
    def _page(self, query: Query, before: Cursor | None, limit: int) -> list[Cursor]: ...

    @abstractmethod
    def _rows(self, ids: Sequence[int]) -> list[Row]:
        """Newest first."""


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
