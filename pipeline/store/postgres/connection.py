"""A connection to PostgreSQL, with every failure turned into one of logmq's errors."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pipeline.common.addresses import mask_url
from pipeline.errors import SettingsError
from pipeline.store.postgres.errors import classify

# A host that vanishes sends no reset. With these, its connection fails within seconds.
_DEFAULTS = {
    "application_name": "logmq",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}


class Connection:
    def __init__(self, url: str) -> None:
        self.address = mask_url(url)
        try:
            options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            raise SettingsError("store.url: is not a valid PostgreSQL URL") from None
        with self._errors():
            self._db = psycopg.connect(autocommit=True, **options)
            self._db.isolation_level = psycopg.IsolationLevel.READ_COMMITTED

    def close(self) -> None:
        self._db.close()

    def run(self, statement: str, values: Sequence[object] | None = None) -> int:
        """Returns how many rows it changed."""
        with self._errors():
            return self._db.execute(statement, values).rowcount

    def rows(self, select: str, values: Sequence[object] = ()) -> list[Any]:
        with self._errors():
            return self._db.execute(select, values, prepare=False, binary=True).fetchall()

    def value(self, select: str, values: Sequence[object] = ()) -> Any:
        return self.rows(select, values)[0][0]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._errors(), self._db.transaction():
            yield

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise classify(error, self.address) from None
