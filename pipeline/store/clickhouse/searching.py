"""Answers a reader's questions from a table of attempts, whether logmq's own or Outpost's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import ClassVar

from pipeline.common.groups import in_groups
from pipeline.entry.parsing import Entry
from pipeline.store.clickhouse.connection import Connection, TooLargeError, literals
from pipeline.store.clickhouse.scanning import Scan
from pipeline.store.clickhouse.table import Table
from pipeline.store.interface import (
    ForeignPositionError,
    GroupBy,
    Identity,
    Position,
    Query,
    Row,
    Tally,
    outline,
)
from pipeline.store.search import CONTENTS_PAGE, ROWS_AT_ONCE

# Every query takes milliseconds, so rows are fetched many at a time while they are small.
_MAX_ROWS = 1000
_MAX_BYTES = 8 * 2**20
# A row and its copies have one time, and so are in one partition.
_FINAL_BY_PARTITION = {"do_not_merge_across_partitions_select_final": 1}
_IDS = ("tenant_id", "destination_id", "event_id", "attempt_id")


class TableReader(ABC):
    _ID_TYPE: ClassVar[type]

    def __init__(self, db: Connection, table: Table, seconds: float | None) -> None:
        self._db = db
        self._table = table
        db.set_deadline(seconds)

    def search(
        self, query: Query, limit: int | None = None, before: Position | None = None
    ) -> Iterator[Row]:
        if before and not isinstance(before[1], self._ID_TYPE):
            raise ForeignPositionError
        size = min(limit or ROWS_AT_ONCE, _MAX_ROWS)
        scan = Scan(self._db, self._table, query).newest_first(size, before)
        positions = islice(scan, limit or None)
        while page := list(islice(positions, size)):
            yield from self._in_parts(page)
            size = min(4 * size, _MAX_ROWS)

    def count(self, query: Query) -> int:
        select = f"SELECT count() {self._matches(query)}"
        return int(self._db.value(select, **_FINAL_BY_PARTITION))

    def tally(self, query: Query, by: GroupBy) -> list[Tally]:
        key = self._table.key(by)
        counts = f"count(), countIf({self._table.failed})"
        select = f"SELECT {counts}, {key} {self._matches(query)} GROUP BY {key}"
        return [Tally(row[2:], *row[:2]) for row in self._db.rows(select, **_FINAL_BY_PARTITION)]

    def time_of_failure(self, rank: int) -> int | None:
        table = self._table
        select = f"SELECT {table.time.in_us} FROM {table.name} WHERE {table.failed}"
        found = self._db.rows(f"{select} ORDER BY {table.time.name} DESC LIMIT 1 OFFSET {rank}")
        return found[0][0] if found else None

    def outlines(self, since_us: int, until_us: int) -> Iterator[Entry]:
        query = Query(since_us=since_us, until_us=until_us)
        columns = (*_IDS, self._table.failed, "attempt_number", "eligible_for_retry")
        for row in Scan(self._db, self._table, query, columns).oldest_first():
            yield outline((None, row[0], *row[2:]))

    def contents(self) -> Iterator[dict[Position, Identity]]:
        table = self._table
        last_us = self._db.value(f"SELECT max({table.time.in_us}) FROM {table.name}")
        scan = Scan(self._db, table, Query(until_us=last_us + 1), ("attempt_id", "tenant_id"))
        for page in in_groups(scan.oldest_first(), CONTENTS_PAGE):
            yield {row[:2]: row[2:] for row in page}

    def rows_at(self, positions: Sequence[Position]) -> list[Row]:
        return _newest_first(self._fetch_exactly(positions), positions) if positions else []

    def close(self) -> None:
        self._db.close()

    @abstractmethod
    def _fetch(self, positions: Sequence[Position], max_bytes: int) -> list[Row]:
        """Returns the rows in any order. Raises TooLargeError past `max_bytes`, if not 0."""

    def _fetch_exactly(self, positions: Sequence[Position]) -> list[Row]:
        """Returns the rows with all that `store copy` needs to restore them."""
        return self._fetch(positions, 0)

    def _is_at(self, positions: Sequence[Position]) -> str:
        """Returns a test that the rows at these positions pass, as may a few others."""
        times = self._table.time.is_among(time_us for time_us, _ in positions)
        return f"{times} AND {self._table.row_id} IN {literals(id_ for _, id_ in positions)}"

    def _matches(self, query: Query) -> str:
        return f"FROM {self._table.name} FINAL WHERE {self._table.conditions(query)}"

    def _in_parts(self, positions: list[Position]) -> Iterator[Row]:
        try:
            rows = self._fetch(positions, _MAX_BYTES if len(positions) > ROWS_AT_ONCE else 0)
        except TooLargeError:
            if len(positions) <= ROWS_AT_ONCE:
                raise
            for part in in_groups(positions, max(ROWS_AT_ONCE, len(positions) // 4)):
                yield from self._in_parts(part)
        else:
            yield from _newest_first(rows, positions)


def _newest_first(rows: list[Row], positions: Sequence[Position]) -> list[Row]:
    """Returns those of the rows that are at these positions."""
    wanted = set(positions)
    found = (row for row in rows if row.position in wanted)
    return sorted(found, key=attrgetter("position"), reverse=True)
