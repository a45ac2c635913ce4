"""Searching, as far as it is the same in SQLite and PostgreSQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from pipeline.common.groups import in_groups
from pipeline.store.interface import ForeignPlaceError, Grouping, Identity, Place, Query, Row

SAVED_FIELDS = Row.__struct_fields__[1:]  # An entry has each of these under the same name.
COLUMNS = ", ".join(SAVED_FIELDS)
NEWEST_FIRST = "ORDER BY time_us DESC, id DESC"
ROWS_AT_ONCE = 50  # A row may be megabytes.
CONTENTS_PAGE = 1000
PERIODS_US = {"hour": 3600 * 10**6, "day": 86400 * 10**6}


class Dialect(NamedTuple):
    table: str
    mark: str  # the driver's placeholder
    modulo: str
    code: str
    topic: str

    def conditions(self, query: Query, tie: Place | None = None) -> tuple[str, list[object]]:
        """A WHERE clause and its values. With `tie`, only rows of its time and below its id."""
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
            f"{self.topic} =": query.topic,
        }
        clauses = [f"{test} {self.mark}" for test, value in tests.items() if value is not None]
        values: list[object] = [value for value in tests.values() if value is not None]
        if query.codes:
            clauses.append(f"{self.code} IN ({self.marks(query.codes)})")
            values += query.codes
        return " AND ".join(clauses) or "true", values

    def marks(self, values: Sequence[object]) -> str:
        return ", ".join([self.mark] * len(values))

    def key(self, by: Grouping) -> str:
        if us := PERIODS_US.get(by):  # Rounds down before 1970 too.
            return f"time_us - (time_us {self.modulo} {us} + {us}) {self.modulo} {us}"
        keys = {"tenant": "tenant_id", "destination": "tenant_id, destination_id"}
        return (keys | {"code": self.code, "topic": self.topic})[by]


class PagedSearch(ABC):
    _sql: Dialect

    def search(
        self, query: Query, limit: int | None = None, before: Place | None = None
    ) -> Iterator[Row]:
        if before and not isinstance(before[1], int):
            raise ForeignPlaceError
        for places in in_groups(islice(self._places(query, before), limit or None), ROWS_AT_ONCE):
            yield from self.rows_at(places)

    def rows_at(self, places: Sequence[Place]) -> list[Row]:
        sql = self._sql
        ids = [row_id for _, row_id in places]
        select = f"SELECT id, {COLUMNS} FROM {sql.table} WHERE id IN ({sql.marks(ids)})"
        return [Row(*row) for row in self._fetch(f"{select} {NEWEST_FIRST}", ids)]

    def contents(self) -> Iterator[dict[Place, Identity]]:
        table = self._sql.table
        mark = self._sql.mark
        select = f"""
            SELECT time_us, id, attempt_id, tenant_id FROM {table}
            WHERE id > {mark} AND id <= {mark} ORDER BY id LIMIT {CONTENTS_PAGE}
        """
        after = 0
        last = self._fetch(f"SELECT coalesce(max(id), 0) FROM {table}", ())[0][0]
        while page := self._fetch(select, (after, last)):
            yield {row[:2]: row[2:] for row in page}
            after = page[-1][1]

    @abstractmethod
    def _places(self, query: Query, before: Place | None) -> Iterator[Place]:
        """Newest first."""

    @abstractmethod
    def _fetch(self, select: str, values: Sequence[object]) -> list[Any]: ...


def in_pages(
    query: Query,
    fetch: Callable[[Query, Place | None, int], list[Place]],
    size: int,
    before: Place | None,
) -> Iterator[Place]:
    """Each page is one seek in an index, however many rows came before it or share its time.

    `fetch` gives the newest matches; with a place, only those of its time and below its id.
    """
    while True:
        page = []
        if before and _spans(query, before[0]):
            page = fetch(replace(query, since_us=None, until_us=None), before, size)
        if len(page) < size:
            page += fetch(up_to(query, before[0]) if before else query, None, size - len(page))
        yield from page
        if len(page) < size:
            return
        before = page[-1]


def up_to(query: Query, time_us: int) -> Query:
    is_sooner = query.until_us is None or time_us < query.until_us
    return replace(query, until_us=time_us) if is_sooner else query


def _spans(query: Query, time_us: int) -> bool:
    since = query.since_us
    until = query.until_us
    return (since is None or since <= time_us) and (until is None or time_us < until)
