"""Outpost's tables in PostgreSQL as a store."""

from pipeline.store.interface import Reader, Store, Target, Writer
from pipeline.store.postgres.store import PostgresStore, is_same_url
from pipeline.store.types import store_at


class OutpostStore(Store):
    @property
    def name(self) -> str:
        return f"Outpost's tables at {super().name}"

    def open_writer(self) -> Writer:
        from pipeline.outpost.tables.writer import connect

        return connect(self.url)

    def open_target(self) -> Target:
        """Returns a writer that also restores the rows which Outpost's service would leave out."""
        from pipeline.outpost.tables.restorer import connect

        return connect(self.url)

    def open_reader(self, seconds: float | None = None) -> Reader:
        from pipeline.outpost.tables.reader import connect

        return connect(self.url, seconds)

    def is_same_as(self, other: Store) -> bool:
        return isinstance(other, OutpostStore) and is_same_url(self.url, other.url)

    def copy_warnings(self) -> list[str]:
        from pipeline.outpost.tables.schema import count_lone_events

        count = count_lone_events(self.url)
        if not count:
            return []
        rows = f"{count:,} {'row' if count == 1 else 'rows'}"
        return [f"left out {rows} of `events` with no attempt; pg_dump keeps those"]


def detect_store(url: str) -> Store:
    """Returns Outpost's tables if the database at the URL has them, or else logmq's own store."""
    own = store_at(url)
    if not isinstance(own, PostgresStore):
        return own
    from pipeline.outpost.tables.schema import holds_tables

    return OutpostStore(url) if holds_tables(url) else own
