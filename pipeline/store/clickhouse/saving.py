"""What the writers of logmq's own table and of Outpost's have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError
from pipeline.store.clickhouse.connection import TIMEOUT, Connection, literals
from pipeline.store.clickhouse.deleting import (
    KEEPS_OLD_PARTS,
    Expiry,
    delete_now,
    erase_tenant,
    list_tenant,
)
from pipeline.store.clickhouse.own_table import describe
from pipeline.store.clickhouse.table import Table
from pipeline.store.interface import DeletedRow, Identity, Shrinking

# By table, this has the values of each column.
Blocks = Mapping[Table, Mapping[str, Sequence[object]]]

_SECONDS_PER_BYTE = 1e-6
# At worst, each row is in a partition of its own, and so makes a part.
_SECONDS_PER_ROW = 0.05


class TableWriter(ABC):
    def __init__(self, db: Connection, table: Table, other_tables: Sequence[Table] = ()) -> None:
        self._db = db
        self._table = table
        self._all_tables = [table, *other_tables]
        self._expiry = Expiry(db)
        # These tables have refused a row, and have not been tested since.
        self._suspects: set[Table] = set()
        self.warnings: list[str] = []

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        if not commit:
            self._test_suspects(entries)
            return
        for table, columns in self._blocks(entries).items():
            try:
                self._db.insert(table.name, columns, _timeout_for(entries))
            except EntryError:
                self._suspects.add(table)
                raise

    def shrink(self) -> Shrinking:
        # `delete_before` frees the space itself.
        return Shrinking(False)

    def delete_tenant(self, tenant_id: str) -> Iterator[list[DeletedRow]]:
        yield from list_tenant(self._db, self._table, tenant_id)
        for table in self._all_tables:
            erase_tenant(self._db, table.name, tenant_id)

    def scrub(self, *, at_any_size: bool) -> str | None:
        return KEEPS_OLD_PARTS

    def saved_among(self, attempts: Mapping[Identity, int]) -> set[Identity]:
        table = self._table
        times = table.time.is_among(attempts.values())
        ids = literals(attempt_id for attempt_id, _ in attempts)
        select = f"SELECT attempt_id, tenant_id FROM {table.name} WHERE {times}"
        return attempts.keys() & self._db.rows(f"{select} AND attempt_id IN {ids}")

    def identity(self) -> str:
        return f"clickhouse {describe(self._db, self._table.bare_name, 'uuid')}"

    def close(self) -> None:
        self._db.close()

    @abstractmethod
    def _blocks(self, entries: Sequence[Entry]) -> Blocks:
        """Returns what to insert, in order, and leaves out a table that gets no row."""

    def _test_suspects(self, entries: Sequence[Entry]) -> None:
        """Raises EntryError if a table that has refused a row refuses a harmless one too.

        No insert can be rolled back. So the table is given a copy of one of its latest rows, which
        changes no answer. If it is empty, it is given the entries, which are then deleted.
        """
        db = self._db
        # The entries have made-up attempt ids. Their events need such ids too.
        made_up = [replace(entry, event_id=entry.attempt_id) for entry in entries]
        for table in list(self._suspects):
            time = table.time.name
            latest = f"SELECT {time} FROM {table.name} ORDER BY {time} DESC LIMIT 100"
            if db.rows(latest):
                any_row = f"{time} IN ({latest}) ORDER BY rand() LIMIT 1"
                db.insert_selected(table.name, f"SELECT * FROM {table.name} FINAL WHERE {any_row}")
            elif columns := self._blocks(made_up).get(table):
                db.insert(table.name, columns, TIMEOUT)
                delete_now(db, table.name, f"{table.row_id} IN {literals(columns[table.row_id])}")
            self._suspects.remove(table)


def _timeout_for(entries: Sequence[Entry]) -> float:
    size = sum([entry.size for entry in entries])
    return TIMEOUT + size * _SECONDS_PER_BYTE + len(entries) * _SECONDS_PER_ROW
