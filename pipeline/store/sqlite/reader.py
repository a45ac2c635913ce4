"""Searches the SQLite store, on the index that suits each query."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from pipeline.common.sqlite import SqliteFile
from pipeline.errors import LogmqError
from pipeline.store.interface import Query, Reader, Row
from pipeline.store.search import COLUMNS, NEWEST_FIRST, Cursor, PagedSearch, conditions
from pipeline.store.sqlite.table import (
    SCHEMA,
    TENANT_BITS,
    entries_with,
    errors,
    fingerprint,
    path_of,
)

# Newest first, so that a search with a limit finds its answer early.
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
        with errors(self._path):
            return int(self._select("count(*)", query, None, "").fetchone()[0])

    def close(self) -> None:
        self._db.close()

    def _page(self, query: Query, before: Cursor | None, limit: int) -> list[Cursor]:
        with errors(self._path):
            tail = f"{NEWEST_FIRST} LIMIT {limit}"
            return self._select("time_us, id", query, before, tail).fetchall()

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM entries WHERE id IN ({', '.join('?' * len(ids))})"
        with errors(self._path):
            return [Row(*row) for row in self._db.execute(f"{select} {NEWEST_FIRST}", ids)]

    def _select(self, what: str, query: Query, before: Cursor | None, tail: str) -> sqlite3.Cursor:
        where, values = conditions(query, before, "?")
        segmented = {
            "by_event": query.event_id,
            "by_destination": query.destination_id,
            "by_tenant": query.tenant_id,
        }
        index = next((name for name, value in segmented.items() if value is not None), None)
        if query.attempt_id is not None:
            low = fingerprint(query.attempt_id, "")
            rows = entries_with(f"BETWEEN {low} AND {low + 2**TENANT_BITS - 1}")
            source = f"({rows}) CROSS JOIN entries ON id = entry"
        elif index:
            source = f"{_SEGMENTS} CROSS JOIN entries INDEXED BY {index} ON segment = number"
        else:
            source = "entries INDEXED BY by_status"
            where += " AND failed IN (0, 1)" if query.failed is None else ""
        return self._db.execute(f"SELECT {what} FROM {source} WHERE {where} {tail}", values)
