"""Searches the PostgreSQL store."""

from collections.abc import Iterator, Sequence

from pipeline.common.addresses import mask_url
from pipeline.errors import LogmqError
from pipeline.store.interface import Query, Reader, Row
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.table import SCHEMA, Versioned
from pipeline.store.search import COLUMNS, NEWEST_FIRST, PagedSearch, Place, conditions, in_pages

_PAGE = 1000
SCAN_SECONDS = 270  # more, for what may have to read much of the table


def connect(url: str) -> Reader:
    db = Connection(url, any_host=True)
    with db.closed_on_error():
        if not SCHEMA.version_of(Versioned(db)):
            raise LogmqError(f"there is no log store at {mask_url(url)}; `logmq run` creates it")
    return PostgresReader(db)


class PostgresReader(PagedSearch):
    def __init__(self, db: Connection) -> None:
        self._db = db

    def count(self, query: Query) -> int:
        where, values = conditions(query, None, "%s")
        with self._db.deadline(SCAN_SECONDS):
            return int(self._db.value(f"SELECT count(*) FROM logmq_entries WHERE {where}", values))

    def close(self) -> None:
        self._db.close()

    def _places(self, query: Query) -> Iterator[Place]:
        return in_pages(query, self._page, _PAGE)

    def _page(self, query: Query, tie: Place | None, limit: int) -> list[Place]:
        where, values = conditions(query, tie, "%s")
        select = f"SELECT time_us, id FROM logmq_entries WHERE {where}"
        with self._db.deadline(SCAN_SECONDS):
            return self._db.rows(f"{select} {NEWEST_FIRST} LIMIT {limit}", values)

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM logmq_entries WHERE id = ANY (%s) {NEWEST_FIRST}"
        return [Row(*row) for row in self._db.rows(select, [ids])]
