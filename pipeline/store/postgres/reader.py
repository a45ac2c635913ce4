"""Searches the PostgreSQL store."""

from collections.abc import Sequence

from pipeline.errors import LogmqError
from pipeline.store.interface import Query, Reader, Row
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.table import SCHEMA, Versioned
from pipeline.store.search import COLUMNS, NEWEST_FIRST, Cursor, PagedSearch, conditions


def connect(url: str) -> Reader:
    db = Connection(url)
    with db.closed_on_error():
        if not SCHEMA.version_of(Versioned(db)):
            raise LogmqError(f"there is no log store at {db.address}; `logmq run` creates it")
    return PostgresReader(db)


class PostgresReader(PagedSearch):
    def __init__(self, db: Connection) -> None:
        self._db = db

    def count(self, query: Query) -> int:
        where, values = conditions(query, None, "%s")
        return int(self._db.value(f"SELECT count(*) FROM logmq_entries WHERE {where}", values))

    def close(self) -> None:
        self._db.close()

    def _page(self, query: Query, before: Cursor | None, limit: int) -> list[Cursor]:
        where, values = conditions(query, before, "%s")
        select = f"SELECT time_us, id FROM logmq_entries WHERE {where}"
        return self._db.rows(f"{select} {NEWEST_FIRST} LIMIT {limit}", values)

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM logmq_entries WHERE id = ANY (%s) {NEWEST_FIRST}"
        return [Row(*row) for row in self._db.rows(select, [ids])]
