"""The log store: one interface, over SQLite or PostgreSQL."""

from pipeline.settings.schema import Settings
from pipeline.store.base import Store


def open_store(settings: Settings, *, create: bool) -> Store:
    """With `create` it makes or migrates the schema; without, it only reads."""
    if path := settings.store.sqlite_path(settings.state_dir):
        from pipeline.store.sqlite import SqliteStore

        return SqliteStore(path, create=create)
    from pipeline.store.postgres import PostgresStore

    return PostgresStore(settings.store.url, create=create)
