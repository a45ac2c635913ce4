"""Searches the SQLite store, on the index that suits each query."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline.common.groups import in_groups
from pipeline.common.sqlite import SqliteFile
from pipeline.entry.fields import code_of, topic_of
from pipeline.errors import LogmqError, OutageError
from pipeline.store.interface import Grouping, Place, Query, Tally, TooSlowError
from pipeline.store.search import NEWEST_FIRST, Dialect, PagedSearch, in_pages, up_to
from pipeline.store.sqlite.table import (
    ATTEMPT_TABLES,
    SCHEMA,
    SEGMENTS,
    TENANT_BITS,
    errors,
    fingerprint,
)

_PAGE = 128  # Every segment may hold one at once.
# While a statement runs, the write-ahead log can only grow. So none reads more than this many.
_SEGMENTS_AT_ONCE = 8
_BY_STATUS = "entries INDEXED BY by_status"
_SEGMENT_AT = "SELECT segment FROM entries WHERE id <= ? ORDER BY id DESC LIMIT 1"


class SqliteReader(PagedSearch):
    _sql = Dialect("entries", "?", "%", "code_of(attempt)", "topic_of(event)")

    def __init__(self, path: Path, deadline: float) -> None:
        self._path = path
        self._deadline = deadline
        if not path.exists():
            raise LogmqError(f"there is no log store at {path}; `logmq run` creates it")
        with errors(path):
            self._db = SqliteFile(path, SCHEMA, writable=False)
        self._db.define(code_of, topic_of)
        if deadline < math.inf:
            self._db.interrupt_when(lambda: time.monotonic() > deadline)

    def count(self, query: Query) -> int:
        where, values = self._sql.conditions(query)
        if query == _indexed(query) and not (query.attempt_id or _segmented_index(query)):
            sources = [f"{_BY_STATUS} WHERE"]
            where = f"{where} AND failed IN (0, 1)"
        else:
            sources = self._in_parts(query)
        return sum(self._fetch(f"SELECT count(*) FROM {s} {where}", values)[0][0] for s in sources)

    def tally(self, query: Query, by: Grouping) -> list[Tally]:
        (where, values) = self._sql.conditions(query)
        key = self._sql.key(by)
        attempts: Counter[tuple[str | int, ...]] = Counter()
        failed = attempts.copy()
        for source in self._in_parts(query):
            select = f"SELECT count(*), sum(failed), {key} FROM {source} {where} GROUP BY {key}"
            for row in self._fetch(select, values):
                attempts[row[2:]] += row[0]
                failed[row[2:]] += row[1]
        return [Tally(group, count, failed[group]) for group, count in attempts.items()]

    def close(self) -> None:
        self._db.close()

    def _in_parts(self, query: Query) -> list[str]:
        """Sources that have all the matches between them. Each ends where a condition follows."""
        if query.attempt_id is not None:
            return [f"{_by_attempt(query.attempt_id)} WHERE"]
        numbers = [number for (number,) in self._fetch(f"SELECT number FROM {SEGMENTS}", ())]
        index = _segmented_index(query)
        if not index and query.since_us is not None:  # The latest rows lie in few segments.
            since = "SELECT min(id) FROM entries WHERE failed IN (0, 1) AND time_us >= ?"
            select = f"SELECT segment FROM entries WHERE id = ({since})"
            first = self._fetch(select, [query.since_us])
            numbers = [number for number in numbers if first and number >= first[0][0]]
        source = f"entries INDEXED BY {index or 'by_tenant'}"
        parts = in_groups(map(str, numbers), _SEGMENTS_AT_ONCE)
        return [f"{source} WHERE segment IN ({', '.join(part)}) AND" for part in parts]

    def _places(self, query: Query, before: Place | None) -> Iterator[Place]:
        places = self._by_index(_indexed(query), before)
        return places if query == _indexed(query) else self._matching(places, query)

    def _matching(self, places: Iterator[Place], query: Query) -> Iterator[Place]:
        where, values = self._sql.conditions(Query(codes=query.codes, topic=query.topic))
        for page in in_groups(places, _PAGE):
            select = f"SELECT time_us, id FROM entries WHERE id IN ({self._sql.marks(page)})"
            ids = [row_id for _, row_id in page]
            yield from self._fetch(f"{select} AND {where} {NEWEST_FIRST}", [*ids, *values])

    def _by_index(self, query: Query, before: Place | None) -> Iterator[Place]:
        if query.attempt_id is not None:
            return self._in_order(_by_attempt(query.attempt_id), "true", query, before)
        if index := _segmented_index(query):
            return self._over_segments(f"entries INDEXED BY {index}", query, before)
        statuses = (False, True) if query.failed is None else (query.failed,)
        runs = [
            self._in_order(_BY_STATUS, "true", replace(query, failed=f), before) for f in statuses
        ]
        return heapq.merge(*runs, reverse=True)

    def _over_segments(self, source: str, query: Query, before: Place | None) -> Iterator[Place]:
        """Merges the segments' matches. Each is read only once its newest could be the next."""
        # Segments follow ids. So of rows that share a time, those of a later segment come first,
        # and none after the segment of `before` is still to come.
        parts: list[tuple[str, Query, Place | None]] = [("true", query, None)]
        if before:
            found = self._fetch(_SEGMENT_AT, [before[1]])
            last = found[0][0] if found else -1
            parts = [
                (f"number > {last}", up_to(query, before[0]), None),
                (f"number <= {last}", up_to(query, before[0] + 1), before),
            ]
        # An item is a negated time, segment and id, and the rest of that segment. An id of infinity
        # marks one that has not been read.
        heap = [
            (-time_us, -n, -math.inf, self._in_order(source, f"segment = {n}", part, start))
            for which, part, start in parts
            for time_us, n in self._newest_of_segments(source, which, part)
            if time_us is not None
        ]
        heapq.heapify(heap)
        while heap:
            time_us, number, row_id, rest = heapq.heappop(heap)
            if row_id != -math.inf:
                yield -time_us, -int(row_id)
            if place := next(rest, None):
                heapq.heappush(heap, (-place[0], number, -int(place[1]), rest))

    def _newest_of_segments(self, source: str, which: str, query: Query) -> list[Any]:
        where, values = self._sql.conditions(query)
        newest = f"SELECT max(time_us) FROM {source} WHERE segment = number AND {where}"
        return self._fetch(f"SELECT ({newest}), number FROM {SEGMENTS} WHERE {which}", values)

    def _in_order(
        self, source: str, part: str, query: Query, before: Place | None
    ) -> Iterator[Place]:
        def page(query: Query, tie: Place | None, limit: int) -> list[Place]:
            where, values = self._sql.conditions(query, tie)
            select = f"SELECT time_us, id FROM {source} WHERE {part} AND {where}"
            return self._fetch(f"{select} {NEWEST_FIRST} LIMIT {limit}", values)

        return in_pages(query, page, _PAGE, before)

    def _fetch(self, select: str, values: Sequence[object]) -> list[Any]:
        try:
            if time.monotonic() < self._deadline:
                with errors(self._path):
                    return self._db.execute(select, values).fetchall()
        except OutageError:
            if time.monotonic() < self._deadline:
                raise
        raise TooSlowError


def _indexed(query: Query) -> Query:
    return replace(query, codes=None, topic=None)


def _segmented_index(query: Query) -> str | None:
    filters = {
        "by_event": query.event_id,
        "by_destination": query.destination_id,
        "by_tenant": query.tenant_id,
    }
    return next((index for index, value in filters.items() if value is not None), None)


def _by_attempt(attempt_id: str) -> str:
    low = fingerprint(attempt_id, "")
    test = f"fingerprint BETWEEN {low} AND {low + 2**TENANT_BITS - 1}"
    rows = " UNION ALL ".join(f"SELECT entry FROM {table} WHERE {test}" for table in ATTEMPT_TABLES)
    return f"({rows}) CROSS JOIN entries ON id = entry"
