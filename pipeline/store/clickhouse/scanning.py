"""Reads a table's rows in order of position, a page at a time, and each attempt once.

With FINAL, a query cannot stop at its LIMIT, and would read the whole table for every page. So a
query without FINAL first finds the next times at which rows match. A second one then reads only the
rows of those times, with FINAL.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from pipeline.store.clickhouse.connection import Connection, literal
from pipeline.store.clickhouse.table import Table
from pipeline.store.interface import Position, Query
from pipeline.store.search import up_to

MAX_PAGE = 10_000


class Scan:
    """Each row has its time in µs, its id, and then the `columns`."""

    def __init__(
        self, db: Connection, table: Table, query: Query, columns: Sequence[str] = ()
    ) -> None:
        self._db = db
        self._table = table
        self._query = query
        self._selected = ", ".join([table.time.in_us, table.row_id, *columns])

    def newest_first(self, first_page: int, before: Position | None = None) -> Iterator[Any]:
        query = self._query
        if before:
            yield from self._at_times([before[0]], "DESC", first_page, before)
            query = up_to(query, before[0])
        size = first_page
        while times := self._next_times(query, "DESC", size):
            yield from self._at_times(times, "DESC", size)
            if len(times) < size:
                return
            query = up_to(query, times[-1])
            size = min(4 * size, MAX_PAGE)

    def oldest_first(self) -> Iterator[Any]:
        query = self._query
        while times := self._next_times(query, "ASC", MAX_PAGE):
            yield from self._at_times(times, "ASC", MAX_PAGE)
            query = replace(query, since_us=times[-1] + 1)

    def _next_times(self, query: Query, order: str, size: int) -> list[int]:
        table = self._table
        select = f"""
            SELECT {table.time.in_us} FROM {table.name} WHERE {table.conditions(query)}
            ORDER BY {table.time.name} {order} LIMIT {size}
        """
        return [time_us for (time_us,) in self._db.rows(select)]

    def _at_times(
        self, times: list[int], order: str, size: int, after: Position | None = None
    ) -> Iterator[Any]:
        """Yields all the matching rows of these times, of which there may be any number."""
        table = self._table
        position = f"({table.time.in_us}, {table.row_id})"
        # The limit has room for more rows of the last time, so that one query is usually enough.
        limit = 2 * size
        while True:
            tests = [table.time.is_among(times), table.conditions(self._query)]
            if after:
                sign = "<" if order == "DESC" else ">"
                tests.append(f"{position} {sign} ({after[0]}, {literal(after[1])})")
            select = f"""
                SELECT {self._selected} FROM {table.name} FINAL WHERE {" AND ".join(tests)}
                ORDER BY {position} {order} LIMIT {limit}
            """
            # Once the times are known, the other indexes would only take time to read.
            page = self._db.rows(select, use_skip_indexes=0)
            yield from page
            if len(page) < limit:
                return
            after = page[-1][:2]
            limit = min(4 * limit, MAX_PAGE)
