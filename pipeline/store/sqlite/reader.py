"""Searches the SQLite store, on the index that suits each query."""

import heapq
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline.common.sqlite import SqliteFile
from pipeline.errors import LogmqError
from pipeline.store.interface import Query, Reader, Row
from pipeline.store.search import COLUMNS, NEWEST_FIRST, PagedSearch, Place, conditions, in_pages
from pipeline.store.sqlite.table import (
    SCHEMA,
    TENANT_BITS,
    entries_with,
    errors,
    fingerprint,
    path_of,
)

_PAGE = 128  # Every segment may hold one at once.
_BY_STATUS = "entries INDEXED BY by_status"
_SEGMENTS = """(
    WITH RECURSIVE every (number) AS (
        SELECT max(segment) FROM entries
        UNION ALL
        SELECT (SELECT max(segment) FROM entries WHERE segment < number) FROM every
        WHERE number IS NOT NULL
    ) SELECT number FROM every
)"""


def connect(url: str) -> Reader:
    return SqliteReader(path_of(url))


class SqliteReader(PagedSearch):
    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            raise LogmqError(f"there is no log store at {path}; `logmq run` creates it")
        with errors(path):
            self._db = SqliteFile(path, SCHEMA, writable=False)

    def count(self, query: Query) -> int:
        where, values = conditions(query, None, "?")
        if query.attempt_id is not None:
            source = _by_attempt(query.attempt_id)
        elif index := _segmented_index(query):
            source = f"{_SEGMENTS} CROSS JOIN entries INDEXED BY {index} ON segment = number"
        else:
            source, where = _BY_STATUS, f"{where} AND failed IN (0, 1)"
        return int(self._fetch(f"SELECT count(*) FROM {source} WHERE {where}", values)[0][0])

    def close(self) -> None:
        self._db.close()

    def _places(self, query: Query) -> Iterator[Place]:
        if query.attempt_id is not None:
            return self._in_order(_by_attempt(query.attempt_id), "true", query)
        if index := _segmented_index(query):
            return self._over_segments(f"entries INDEXED BY {index}", query)
        statuses = (False, True) if query.failed is None else (query.failed,)
        runs = [self._in_order(_BY_STATUS, "true", replace(query, failed=f)) for f in statuses]
        return heapq.merge(*runs, reverse=True)

    def _over_segments(self, source: str, query: Query) -> Iterator[Place]:
        """Merges the segments' matches. Each is read only once its newest could be the next."""
        where, values = conditions(query, None, "?")
        newest = f"SELECT max(time_us) FROM {source} WHERE segment = number AND {where}"
        found = self._fetch(f"SELECT ({newest}), number FROM {_SEGMENTS}", values)
        # An item is a negated place, its segment, and the rest of that segment. An id of infinity
        # marks one that has not been read.
        heap = [
            (-time_us, -math.inf, number, self._in_order(source, f"segment = {number}", query))
            for time_us, number in found
            if time_us is not None
        ]
        heapq.heapify(heap)
        while heap:
            time_us, row_id, number, rest = heapq.heappop(heap)
            if row_id != -math.inf:
                yield -time_us, -int(row_id)
            if place := next(rest, None):
                heapq.heappush(heap, (-place[0], -place[1], number, rest))

    def _in_order(self, source: str, part: str, query: Query) -> Iterator[Place]:
        def page(query: Query, tie: Place | None, limit: int) -> list[Place]:
            where, values = conditions(query, tie, "?")
            select = f"SELECT time_us, id FROM {source} WHERE {part} AND {where}"
            return self._fetch(f"{select} {NEWEST_FIRST} LIMIT {limit}", values)

        return in_pages(query, page, _PAGE)

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM entries WHERE id IN ({', '.join('?' * len(ids))})"
        return [Row(*row) for row in self._fetch(f"{select} {NEWEST_FIRST}", ids)]

    def _fetch(self, select: str, values: Sequence[object]) -> list[Any]:
        with errors(self._path):
            return self._db.execute(select, values).fetchall()


def _segmented_index(query: Query) -> str | None:
    filters = {
        "by_event": query.event_id,
        "by_destination": query.destination_id,
        "by_tenant": query.tenant_id,
    }
    return next((index for index, value in filters.items() if value is not None), None)


def _by_attempt(attempt_id: str) -> str:
    low = fingerprint(attempt_id, "")
    rows = entries_with(f"BETWEEN {low} AND {low + 2**TENANT_BITS - 1}")
    return f"({rows}) CROSS JOIN entries ON id = entry"
