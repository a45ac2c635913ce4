"""Searching, as far as it is the same in SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from pipeline.store.interface import Query, Row

Place = tuple[int, int]  # a row's time and id
COLUMNS = ", ".join(Row.__struct_fields__)
NEWEST_FIRST = "ORDER BY time_us DESC, id DESC"

_ROWS_AT_ONCE = 50  # A row may be megabytes.


class PagedSearch(ABC):
    def search(self, query: Query, limit: int | None = None) -> Iterator[Row]:
        places = islice(self._places(query), limit or None)
        while ids := [row_id for _, row_id in islice(places, _ROWS_AT_ONCE)]:
            yield from self._rows(ids)

    @abstractmethod
    def _places(self, query: Query) -> Iterator[Place]:
        """Newest first."""

    @abstractmethod
    def _rows(self, ids: Sequence[int]) -> list[Row]:
        """Newest first."""


def in_pages(
    query: Query, fetch: Callable[[Query, Place | None, int], list[Place]], size: int
) -> Iterator[Place]:
    """Each page is one seek in an index, however many rows came before it or share its time.

    `fetch` gives the newest matches; with a place, only those of its time and below its id.
    """
    page = fetch(query, None, size)
    while True:
        yield from page
        if len(page) < size:
            return
        last = page[-1]
        page = fetch(replace(query, since_us=None, until_us=None), last, size)
        if len(page) < size:
            page += fetch(replace(query, until_us=last[0]), None, size - len(page))


def conditions(query: Query, tie: Place | None, mark: str) -> tuple[str, list[object]]:
    """A WHERE clause and its values. `mark` is the driver's placeholder."""
    tests = {
        "tenant_id =": query.tenant_id,
        "destination_id =": query.destination_id,
        "event_id =": query.event_id,
        "attempt_id =": query.attempt_id,
        "failed =": query.failed,
        "time_us >=": query.since_us,
        "time_us <": query.until_us,
        "time_us =": tie and tie[0],
        "id <": tie and tie[1],
    }
    clauses = [f"{test} {mark}" for test, value in tests.items() if value is not None]
    values: list[object] = [value for value in tests.values() if value is not None]
    return " AND ".join(clauses) or "true", values
