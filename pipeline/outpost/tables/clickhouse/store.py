"""Outpost's tables in ClickHouse as a store."""

from pipeline.outpost.tables.interface import OutpostStore
from pipeline.store.clickhouse.address import is_same_database
from pipeline.store.clickhouse.store import BATCH_TIMEOUT
from pipeline.store.interface import Reader, Store, Target, Writer


class OutpostClickHouse(OutpostStore):
    batch_timeout = BATCH_TIMEOUT
    writer_module = "pipeline.outpost.tables.clickhouse.writer"
    is_columnar = True

    def open_writer(self) -> Writer:
        from pipeline.outpost.tables.clickhouse.schema import open_tables
        from pipeline.outpost.tables.clickhouse.writer import OutpostWriter

        return OutpostWriter(*open_tables(self))

    def open_target(self) -> Target:
        from pipeline.outpost.tables.clickhouse.schema import open_tables
        from pipeline.outpost.tables.clickhouse.writer import OutpostRestorer

        return OutpostRestorer(*open_tables(self))

    def open_reader(self, seconds: float | None = None) -> Reader:
        from pipeline.outpost.tables.clickhouse.reader import OutpostReader
        from pipeline.outpost.tables.clickhouse.schema import open_tables

        return OutpostReader(*open_tables(self), seconds)

    def is_same_as(self, other: Store) -> bool:
        return isinstance(other, OutpostClickHouse) and is_same_database(self.url, other.url)

    def exists(self) -> bool:
        from pipeline.outpost.tables.clickhouse.schema import holds_tables

        return holds_tables(self)

    def count_lone_events(self) -> int:
        from pipeline.outpost.tables.clickhouse.schema import count_lone_events

        return count_lone_events(self)
