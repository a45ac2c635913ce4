"""Outpost's tables in PostgreSQL as a store."""

from pipeline.outpost.tables.interface import OutpostStore
from pipeline.store.interface import Reader, Store, Target, Writer
from pipeline.store.postgres.store import is_same_url


class OutpostPostgres(OutpostStore):
    writer_module = "pipeline.outpost.tables.postgres.writer"

    def open_writer(self) -> Writer:
        from pipeline.outpost.tables.postgres.writer import connect

        return connect(self.url)

    def open_target(self) -> Target:
        from pipeline.outpost.tables.postgres.restorer import connect

        return connect(self.url)

    def open_reader(self, seconds: float | None = None) -> Reader:
        from pipeline.outpost.tables.postgres.reader import connect

        return connect(self.url, seconds)

    def is_same_as(self, other: Store) -> bool:
        return isinstance(other, OutpostPostgres) and is_same_url(self.url, other.url)

    def exists(self) -> bool:
        from pipeline.outpost.tables.postgres.schema import holds_tables

        return holds_tables(self.url)

    def count_lone_events(self) -> int:
        from pipeline.outpost.tables.postgres.schema import count_lone_events

        return count_lone_events(self.url)
