"""The types of store."""

import re

from pipeline.common.addresses import ENCODE_HINT
from pipeline.errors import SettingsError
from pipeline.store.clickhouse.store import ClickHouseStore
from pipeline.store.interface import OwnStore
from pipeline.store.postgres.store import PostgresStore
from pipeline.store.sqlite.store import SqliteStore

TYPES: tuple[type[OwnStore], ...] = (
    SqliteStore,
    PostgresStore,
    ClickHouseStore,
)


def type_of(url: str) -> type[OwnStore] | None:
    """Returns the type that has the URL's scheme, even if the rest of the URL is not valid."""
    scheme, colon, _ = url.partition(":")
    return next((kind for kind in TYPES if colon and scheme in kind.SCHEMES), None)


def store_at(url: str, ca_file: str = "") -> OwnStore:
    """Returns the store at a URL that has been checked, without connecting to it."""
    kind = type_of(url)
    if kind is None:
        raise _invalid_url("store")
    return kind(url, ca_file)


def check_url(url: str, where: str, ca_file: str = "") -> None:
    """Raises SettingsError unless the URL is valid and its type's client is installed."""
    kind = type_of(url)
    if kind is None or not re.fullmatch(kind.URL_PATTERN, url):
        raise _invalid_url(where)
    kind(url, ca_file).check(where)


def _invalid_url(where: str) -> SettingsError:
    examples = " or ".join(kind.URL_EXAMPLE for kind in TYPES)
    return SettingsError(f"{where}.url: expected {examples}; {ENCODE_HINT}")
