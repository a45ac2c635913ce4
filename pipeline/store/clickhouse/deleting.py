"""Deletes rows from a table of attempts, for retention and for erasure.

In ClickHouse a delete is a mutation, which visits every part of the table however few rows go. So
rows are deleted rarely, and all at once.
"""

import time
from collections.abc import Iterator, Mapping

from pipeline.common.groups import in_groups
from pipeline.store.clickhouse.connection import Connection, literal
from pipeline.store.clickhouse.scanning import Scan
from pipeline.store.clickhouse.table import Table
from pipeline.store.interface import DeletedRow, Query

KEEPS_OLD_PARTS = "ClickHouse's own files, for the few minutes until it removes the old parts"

# The server sends nothing while it waits for a mutation.
_MUTATION_TIMEOUT = 6 * 3600.0
_MIN_PAUSE = 10.0
# Retention rests this many times as long as it worked, to leave the server to other work.
_PAUSE_FACTOR = 20
_ROWS_PER_STEP = 500


class Expiry:
    """Deletes expired rows, unless it has done so too lately."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._due_at = 0.0

    def run(self, tests_by_table: Mapping[str, str]) -> int:
        """Deletes the rows that pass each table's test. Returns the first table's count."""
        began = time.monotonic()
        if began < self._due_at:
            return 0
        counts = [self._delete(table, test) for table, test in tests_by_table.items()]
        now = time.monotonic()
        self._due_at = now + max(_PAUSE_FACTOR * (now - began), _MIN_PAUSE if any(counts) else 0)
        return counts[0]

    def _delete(self, table: str, is_expired: str) -> int:
        db = self._db
        count = int(db.value(f"SELECT count() FROM {table} FINAL WHERE {is_expired}"))
        if not count:
            return 0
        # This only masks the rows. A partition is rewritten without them once half of it is masked.
        db.rows(f"DELETE FROM {table} WHERE {is_expired}", _MUTATION_TIMEOUT)
        half_masked = f"""
            SELECT _partition_id FROM {table}
            WHERE _partition_id IN (SELECT _partition_id FROM {table} WHERE {is_expired})
            GROUP BY _partition_id HAVING 2 * countIf(NOT _row_exists) >= count()
        """
        if partitions := db.rows(half_masked, apply_deleted_mask=0):
            changes = [
                f"APPLY DELETED MASK IN PARTITION ID {literal(id_)}" for (id_,) in partitions
            ]
            _mutate(db, table, ", ".join(changes))
        return count


def list_tenant(db: Connection, table: Table, tenant_id: str) -> Iterator[list[DeletedRow]]:
    """Yields the tenant's rows, which `erase_tenant` will delete."""
    scan = Scan(db, table, Query(tenant_id=tenant_id), DeletedRow._fields)
    for rows in in_groups(scan.oldest_first(), _ROWS_PER_STEP):
        yield [DeletedRow(*row[2:]) for row in rows]


def erase_tenant(db: Connection, table: str, tenant_id: str) -> None:
    """Rewrites each part that has a row of the tenant, even one that retention has masked."""
    is_own = f"tenant_id = {literal(tenant_id)}"
    select = f"SELECT min(_row_exists), count() FROM {table} WHERE {is_own}"
    ((are_all_visible, count),) = db.rows(select, apply_deleted_mask=0)
    if count:
        delete_now(db, table, is_own)
    if count and not are_all_visible:
        _mutate(db, table, "APPLY DELETED MASK")


def delete_now(db: Connection, table: str, test: str) -> None:
    _mutate(db, table, f"DELETE WHERE {test}")


def _mutate(db: Connection, table: str, change: str) -> None:
    db.rows(f"ALTER TABLE {table} {change}", _MUTATION_TIMEOUT, mutations_sync=2)
