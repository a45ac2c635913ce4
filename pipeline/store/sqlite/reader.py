"""Searches the SQLite store, on the index that suits each query."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline.common.groups import in_groups
from pipeline.common.sqlite import SqliteFile
from pipeline.entry.fields import attempt_number_of, code_of, eligibility_of, topic_of
from pipeline.entry.parsing import Entry
from pipeline.errors import LogmqError, OutageError
from pipeline.store.interface import GroupBy, Position, Query, Tally, TooSlowError, outline
from pipeline.store.search import NEWEST_FIRST, Dialect, PagedSearch, in_pages, up_to
from pipeline.store.sqlite.table import (
    ATTEMPT_TABLES,
    SCHEMA,
    SEGMENTS,
    TENANT_BITS,
    errors,
    fingerprint,
)

# Pages are small, because a search may hold a page of every segment at once.
_PAGE = 128
# The write-ahead log can only grow while a statement runs, so each statement reads few segments.
_SEGMENTS_AT_ONCE = 8
_BY_STATUS = "entries INDEXED BY by_status"
_SEGMENT_AT = "SELECT segment FROM entries WHERE id <= ? ORDER BY id DESC LIMIT 1"


class SqliteReader(PagedSearch):
    _sql = Dialect(
        table="entries",
        placeholder="?",
        modulo="%",
        code="code_of(attempt)",
        topic="topic_of(event)",
        attempt_number="attempt_number_of(attempt)",
        eligible_for_retry="eligibility_of(event)",
        event_has="instr(event, ?) > 0",
    )

    def __init__(self, path: Path, deadline: float) -> None:
        self._path = path
        self._deadline = deadline
        if not path.exists():
            raise LogmqError(f"there is no log store at {path}; `logmq run` creates it")
        with errors(path):
            self._db = SqliteFile(path, SCHEMA, writable=False)
        self._db.define(attempt_number_of, code_of, eligibility_of, topic_of)
        if deadline < math.inf:
            self._db.interrupt_when(lambda: time.monotonic() > deadline)

    def count(self, query: Query) -> int:
        where, values = self._sql.conditions(query)
        if query == _indexed(query) and not (query.attempt_id or _segmented_index(query)):
            sources = [f"{_BY_STATUS} WHERE"]
            where = f"{where} AND failed IN (0, 1)"
        else:
            sources = self._from_clauses(query)
        return sum(self._fetch(f"SELECT count(*) FROM {s} {where}", values)[0][0] for s in sources)

    def tally(self, query: Query, by: GroupBy) -> list[Tally]:
        where, values = self._sql.conditions(query)
        key = self._sql.key(by)
        attempts: Counter[tuple[str | int, ...]] = Counter()
        failed: Counter[tuple[str | int, ...]] = Counter()
        sources = self._from_clauses(query)
        # No index covers this grouping, so it pays to read no row but the failures'.
        if (
            query.failed
            and by == "destination"
            and not (query.attempt_id or _segmented_index(query))
        ):
            sources = [f"{_BY_STATUS} WHERE"]
        for source in sources:
            select = f"SELECT count(*), sum(failed), {key} FROM {source} {where} GROUP BY {key}"
            for row in self._fetch(select, values):
                attempts[row[2:]] += row[0]
                failed[row[2:]] += row[1]
        return [Tally(group, count, failed[group]) for group, count in attempts.items()]

    def outlines(self, since_us: int, until_us: int) -> Iterator[Entry]:
        sources = [f"{_BY_STATUS} WHERE failed = {failed} AND" for failed in (0, 1)]
        runs = [self._oldest_first(source, since_us, until_us) for source in sources]
        return map(outline, heapq.merge(*runs, key=itemgetter(1, 0)))

    def close(self) -> None:
        self._db.close()

    def _from_clauses(self, query: Query) -> list[str]:
        """Returns FROM clauses that together cover all the matches, each for one short statement.

        Each clause ends in WHERE or AND, and the caller appends its conditions.
        """
        if query.attempt_id is not None:
            return [f"{_by_attempt(query.attempt_id)} WHERE"]
        numbers = [number for (number,) in self._fetch(f"SELECT number FROM {SEGMENTS}", ())]
        index = _segmented_index(query)
        # Recent rows lie in the last few segments, so the earlier segments can be skipped.
        if not index and query.since_us is not None:
            since = "SELECT min(id) FROM entries WHERE failed IN (0, 1) AND time_us >= ?"
            select = f"SELECT segment FROM entries WHERE id = ({since})"
            first = self._fetch(select, [query.since_us])
            numbers = [number for number in numbers if first and number >= first[0][0]]
        source = f"entries INDEXED BY {index or 'by_tenant'}"
        parts = in_groups(map(str, numbers), _SEGMENTS_AT_ONCE)
        return [f"{source} WHERE segment IN ({', '.join(part)}) AND" for part in parts]

    def _positions(self, query: Query, before: Position | None) -> Iterator[Position]:
        positions = self._by_index(_indexed(query), before)
        return positions if query == _indexed(query) else self._matching(positions, query)

    def _matching(self, positions: Iterator[Position], query: Query) -> Iterator[Position]:
        """Yields the positions whose rows also match the filters that no index covers."""
        where, values = self._sql.conditions(
            Query(codes=query.codes, topic=query.topic, event_text=query.event_text)
        )
        for page in in_groups(positions, _PAGE):
            select = f"SELECT time_us, id FROM entries WHERE id IN ({self._sql.placeholders(page)})"
            ids = [row_id for _, row_id in page]
            yield from self._fetch(f"{select} AND {where} {NEWEST_FIRST}", [*ids, *values])

    def _by_index(self, query: Query, before: Position | None) -> Iterator[Position]:
        if query.attempt_id is not None:
            return self._in_order(_by_attempt(query.attempt_id), "true", query, before)
        if index := _segmented_index(query):
            return self._over_segments(f"entries INDEXED BY {index}", query, before)
        statuses = (False, True) if query.failed is None else (query.failed,)
        runs = [
            self._in_order(_BY_STATUS, "true", replace(query, failed=f), before) for f in statuses
        ]
        return heapq.merge(*runs, reverse=True)

    def _over_segments(
        self, source: str, query: Query, before: Position | None
    ) -> Iterator[Position]:
        """Merges the segments' matches, and reads a segment only once it may have the next row."""
        # Segment numbers grow with ids. So among rows with the same time, a later segment's rows
        # come first. In the segments after the one that holds `before`, the rows at its time were
        # returned already, and only older rows remain.
        parts: list[tuple[str, Query, Position | None]] = [("true", query, None)]
        if before:
            found = self._fetch(_SEGMENT_AT, [before[1]])
            last = found[0][0] if found else -1
            parts = [
                (f"number > {last}", up_to(query, before[0]), None),
                (f"number <= {last}", up_to(query, before[0] + 1), before),
            ]
        # A heap item is the negated time, segment and id of a row, and an iterator over the rest of
        # that segment. An infinite id stands for a segment that has not been read yet.
        heap = [
            (-time_us, -n, -math.inf, self._in_order(source, f"segment = {n}", part, start))
            for segment_test, part, start in parts
            for time_us, n in self._newest_of_segments(source, segment_test, part)
            if time_us is not None
        ]
        heapq.heapify(heap)
        while heap:
            time_us, number, row_id, remaining = heapq.heappop(heap)
            if row_id != -math.inf:
                yield -time_us, -int(row_id)
            if position := next(remaining, None):
                heapq.heappush(heap, (-position[0], number, -int(position[1]), remaining))

    def _newest_of_segments(self, source: str, segment_test: str, query: Query) -> list[Any]:
        where, values = self._sql.conditions(query)
        newest = f"SELECT max(time_us) FROM {source} WHERE segment = number AND {where}"
        return self._fetch(
            f"SELECT ({newest}), number FROM {SEGMENTS} WHERE {segment_test}", values
        )

    def _in_order(
        self, source: str, part: str, query: Query, before: Position | None
    ) -> Iterator[Position]:
        def page(query: Query, tie: Position | None, limit: int) -> list[Position]:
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
    """Returns the query without the filters that no index covers."""
    return replace(query, codes=None, topic=None, event_text=None)


def _segmented_index(query: Query) -> str | None:
    filters = {
        "by_event": query.event_id,
        "by_destination": query.destination_id,
        "by_tenant": query.tenant_id,
    }
    return next((index for index, value in filters.items() if value is not None), None)


def _by_attempt(attempt_id: str) -> str:
    """Returns a FROM clause for the rows that may have this attempt id, under any tenant."""
    low = fingerprint(attempt_id, "")
    test = f"fingerprint BETWEEN {low} AND {low + 2**TENANT_BITS - 1}"
    rows = " UNION ALL ".join(f"SELECT entry FROM {table} WHERE {test}" for table in ATTEMPT_TABLES)
    return f"({rows}) CROSS JOIN entries ON id = entry"
