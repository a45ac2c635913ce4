"""The parts of a search that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from pipeline.common.groups import in_groups
from pipeline.entry.parsing import Entry
from pipeline.store.interface import (
    ForeignPositionError,
    GroupBy,
    Identity,
    Position,
    Query,
    Row,
    outline,
)

# An `Entry` has each of these fields under the same name.
SAVED_FIELDS = Row.__struct_fields__[1:]
COLUMNS = ", ".join(SAVED_FIELDS)
NEWEST_FIRST = "ORDER BY time_us DESC, id DESC"
# Whole rows are fetched only a few at a time, because a row may take megabytes.
ROWS_AT_ONCE = 50
CONTENTS_PAGE = 1000
PERIODS_US = {"hour": 3600 * 10**6, "day": 86400 * 10**6}


def period_us(by: GroupBy) -> int | None:
    """Returns None if the grouping is not by time."""
    return by if isinstance(by, int) else PERIODS_US.get(by)


class Dialect(NamedTuple):
    """The pieces of SQL that differ between the two databases."""

    table: str
    placeholder: str
    modulo: str
    code: str
    topic: str
    attempt_number: str
    eligible_for_retry: str
    # This tests whether the event has the bytes that are given as a value.
    event_has: str

    def conditions(self, query: Query, tie: Position | None = None) -> tuple[str, list[object]]:
        """Returns a WHERE clause and its values.

        With `tie`, the clause matches only rows that have that position's time and a lower id.
        """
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
        clauses = [
            f"{test} {self.placeholder}" for test, value in tests.items() if value is not None
        ]
        values: list[object] = [value for value in tests.values() if value is not None]
        if query.codes:
            clauses.append(f"{self.code} IN ({self.placeholders(query.codes)})")
            values += query.codes
        if query.event_text:
            clauses.append(self.event_has)
            values.append(query.event_text.encode())
        return " AND ".join(clauses) or "true", values

    def placeholders(self, values: Sequence[object]) -> str:
        return ", ".join([self.placeholder] * len(values))

    def key(self, by: GroupBy) -> str:
        """Returns the SQL expressions to group by."""
        # SQL's remainder is negative for a time before 1970. Taking it twice rounds down there too.
        if us := period_us(by):
            return f"time_us - (time_us {self.modulo} {us} + {us}) {self.modulo} {us}"
        keys = {"tenant": "tenant_id", "destination": "tenant_id, destination_id"}
        return (keys | {"code": self.code, "topic": self.topic})[str(by)]


class PagedSearch(ABC):
    """A reader that finds the matching positions in an index, and then fetches their rows."""

    _sql: Dialect

    def search(
        self, query: Query, limit: int | None = None, before: Position | None = None
    ) -> Iterator[Row]:
        if before and not isinstance(before[1], int):
            raise ForeignPositionError
        matches = islice(self._positions(query, before), limit or None)
        for positions in in_groups(matches, ROWS_AT_ONCE):
            yield from self.rows_at(positions)

    def rows_at(self, positions: Sequence[Position]) -> list[Row]:
        sql = self._sql
        ids = [row_id for _, row_id in positions]
        select = f"SELECT id, {COLUMNS} FROM {sql.table} WHERE id IN ({sql.placeholders(ids)})"
        return [Row(*row) for row in self._fetch(f"{select} {NEWEST_FIRST}", ids)]

    def time_of_failure(self, rank: int) -> int | None:
        where, values = self._sql.conditions(Query(failed=True))
        select = f"SELECT time_us FROM {self._sql.table} WHERE {where} ORDER BY time_us DESC"
        found = self._fetch(f"{select} LIMIT 1 OFFSET {rank}", values)
        return found[0][0] if found else None

    def outlines(self, since_us: int, until_us: int) -> Iterator[Entry]:
        return map(outline, self._oldest_first(f"{self._sql.table} WHERE", since_us, until_us))

    def _oldest_first(self, source: str, since_us: int, until_us: int) -> Iterator[Any]:
        """Yields rows for `outline`. `source` is a FROM clause that ends in WHERE or AND."""
        sql = self._sql
        mark = sql.placeholder
        select = f"""
            SELECT id, {", ".join(SAVED_FIELDS[:-2])},
                CASE WHEN failed THEN {sql.attempt_number} END,
                CASE WHEN failed THEN {sql.eligible_for_retry} END
            FROM {source} time_us >= {mark} AND (time_us > {mark} OR id > {mark})
            ORDER BY time_us, id LIMIT {CONTENTS_PAGE}
        """
        last_id = 0
        # The statement has no upper bound. With one, PostgreSQL expects few rows in a table that it
        # has not analyzed yet, and sorts the whole range for each page.
        while since_us < until_us and (page := self._fetch(select, (since_us, since_us, last_id))):
            yield from (row for row in page if row[1] < until_us)
            last_id, since_us = page[-1][:2]

    def contents(self) -> Iterator[dict[Position, Identity]]:
        table = self._sql.table
        placeholder = self._sql.placeholder
        select = f"""
            SELECT time_us, id, attempt_id, tenant_id FROM {table}
            WHERE id > {placeholder} AND id <= {placeholder} ORDER BY id LIMIT {CONTENTS_PAGE}
        """
        after = 0
        last = self._fetch(f"SELECT coalesce(max(id), 0) FROM {table}", ())[0][0]
        while page := self._fetch(select, (after, last)):
            yield {row[:2]: row[2:] for row in page}
            after = page[-1][1]

    @abstractmethod
    def _positions(self, query: Query, before: Position | None) -> Iterator[Position]:
        """Yields the positions of the matching rows older than `before`, newest first."""

    @abstractmethod
    def _fetch(self, select: str, values: Sequence[object]) -> list[Any]: ...


def in_pages(
    query: Query,
    fetch: Callable[[Query, Position | None, int], list[Position]],
    size: int,
    before: Position | None,
) -> Iterator[Position]:
    """Yields the positions that match, newest first, and fetches `size` of them at a time.

    Each fetch is one seek in an index, however many rows came before it or share its time. After a
    page that ends at time 50 and id 7, this fetches the rows at time 50 with an id below 7, and
    then the rows before time 50.

    `fetch(query, tie, limit)` returns the newest matches, with `tie` as in `Dialect.conditions`.
    """
    while True:
        page = []
        if before and _includes_time(query, before[0]):
            page = fetch(replace(query, since_us=None, until_us=None), before, size)
        if len(page) < size:
            page += fetch(up_to(query, before[0]) if before else query, None, size - len(page))
        yield from page
        if len(page) < size:
            return
        before = page[-1]


def up_to(query: Query, time_us: int) -> Query:
    """Returns the query narrowed to rows older than `time_us`."""
    is_sooner = query.until_us is None or time_us < query.until_us
    return replace(query, until_us=time_us) if is_sooner else query


def _includes_time(query: Query, time_us: int) -> bool:
    since = query.since_us
    until = query.until_us
    return (since is None or since <= time_us) and (until is None or time_us < until)
