"""Searches the ClickHouse store."""

from collections.abc import Sequence

from pipeline.common.closing import closed_on_error
from pipeline.errors import LogmqError
from pipeline.store.clickhouse.connection import Connection
from pipeline.store.clickhouse.own_table import SCHEMA, TABLE, Versioned
from pipeline.store.clickhouse.searching import TableReader
from pipeline.store.interface import Position, Reader, Row, Store
from pipeline.store.search import COLUMNS


def connect(store: Store, seconds: float | None) -> Reader:
    db = Connection(store)
    with closed_on_error(db):
        if not SCHEMA.version_of(Versioned(db)):
            raise LogmqError(f"there is no log store at {store.name}; `logmq run` creates it")
    return ClickHouseReader(db, TABLE, seconds)


class ClickHouseReader(TableReader):
    _ID_TYPE = int

    def _fetch(self, positions: Sequence[Position], max_bytes: int) -> list[Row]:
        # A copy has another id, so this needs no FINAL.
        select = f"SELECT id, {COLUMNS} FROM {TABLE.name} PREWHERE {self._is_at(positions)}"
        found = self._db.rows(select, max_result_bytes=max_bytes, strings_as_bytes=True)
        return [Row(*row[:2], *[id_.decode() for id_ in row[2:6]], *row[6:]) for row in found]
