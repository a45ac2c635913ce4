"""The databases that Outpost keeps its tables in."""

from pipeline.errors import SettingsError
from pipeline.outpost.tables.clickhouse.store import OutpostClickHouse
from pipeline.outpost.tables.interface import OutpostStore
from pipeline.outpost.tables.postgres.store import OutpostPostgres
from pipeline.store.clickhouse.store import ClickHouseStore
from pipeline.store.interface import Store
from pipeline.store.postgres.store import PostgresStore
from pipeline.store.types import store_at, type_of

_TYPES: dict[object, type[OutpostStore]] = {
    PostgresStore: OutpostPostgres,
    ClickHouseStore: OutpostClickHouse,
}


def tables_at(url: str, ca_file: str, deployment_id: str) -> OutpostStore:
    """Returns Outpost's tables at a URL, without connecting. Raises SettingsError."""
    if kind := _TYPES.get(type_of(url)):
        return kind(url, ca_file, deployment_id)
    raise SettingsError("store.url: with --outpost, it must be Outpost's PostgreSQL or ClickHouse")


def detect_store(url: str, ca_file: str, deployment_id: str) -> Store:
    """Returns Outpost's tables if the database at the URL has them, or else logmq's own store."""
    if type_of(url) in _TYPES and (tables := tables_at(url, ca_file, deployment_id)).exists():
        return tables
    return store_at(url, ca_file)
