"""A connection to ClickHouse by its native protocol, with a timeout on every call."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from clickhouse_driver import Client
from clickhouse_driver.defines import DBMS_MIN_PROTOCOL_VERSION_WITH_INCREMENTAL_PROFILE_EVENTS
from clickhouse_driver.errors import Error, ServerException, TypeMismatchError
from clickhouse_driver.util.escape import escape_param

from pipeline.common.addresses import is_loopback
from pipeline.common.threads import within
from pipeline.common.tls import client_context
from pipeline.errors import LogmqError
from pipeline.store.clickhouse import errors
from pipeline.store.clickhouse.address import address_of
from pipeline.store.interface import Store, TooSlowError

# The server may be silent for this many seconds. A long SELECT is not, as it reports its progress.
TIMEOUT = 30.0
_CONNECT_TIMEOUT = 5.0
# A host that vanishes sends no reset. These probes make its connection fail within seconds.
_KEEPALIVE = (5, 2, 3)
# A page of ids is part of the query's text, and Outpost's ids may have any length.
_EVERY_QUERY = {"max_query_size": 2**28}
_EVERY_INSERT = {
    # An entry is acked when the insert returns, whatever the user's profile says.
    "async_insert": 0,
    "wait_for_async_insert": 1,
    # Senders choose the times, so one batch may span any number of partitions.
    "max_partitions_per_insert_block": 0,
    # The server builds such a column's dictionary much faster than the driver would.
    "low_cardinality_allow_in_native_format": 0,
}

# The driver would print a traceback for each failed connection, which logmq reports itself.
logging.getLogger("clickhouse_driver").setLevel(logging.CRITICAL)


class TooLargeError(LogmqError):
    """The answer is larger than the query's `max_result_bytes`."""


def literal(value: object) -> str:
    """Returns a text or a number as SQL."""
    return str(escape_param(value, None))


def literals(values: Iterable[object]) -> str:
    """Returns a list for IN, which must not be empty."""
    return f"({', '.join(map(literal, values))})"


def each_of(numbers: list[int], sql_type: str) -> str:
    """Returns an expression that gives a row for each number."""
    # The server reads a long list much faster from a text than from SQL.
    return f"arrayJoin(CAST('{numbers}', 'Array({sql_type})'))"


class Connection:
    def __init__(self, store: Store) -> None:
        address = address_of(store.url)
        self.name = address.name
        self._client = Client(
            host=address.host,
            port=address.port,
            database=address.database,
            user=address.user,
            password=address.password,
            secure=address.is_tls,
            client_name="logmq",
            connect_timeout=_CONNECT_TIMEOUT,
            send_receive_timeout=_CONNECT_TIMEOUT,
            tcp_keepalive=_KEEPALIVE,
            # On loopback, compression would only cost CPU.
            compression=not is_loopback(address.host),
            settings=_EVERY_QUERY,
            # From this revision on, each reply has statistics that cost the driver 2 ms to read.
            client_revision=DBMS_MIN_PROTOCOL_VERSION_WITH_INCREMENTAL_PROFILE_EVENTS - 1,
        )
        # The driver's own context would not trust the authorities that logmq's other clients do.
        self._client.connection._create_ssl_context = lambda _: client_context(store.ca_file)
        self._deadline: float | None = None
        with self._translated_errors():
            self._connect()

    def set_deadline(self, seconds: float | None) -> None:
        """Makes every query raise TooSlowError once that time has gone by."""
        self._deadline = seconds and time.monotonic() + seconds

    def close(self) -> None:
        self._client.disconnect()

    def rows(self, statement: str, timeout: float = TIMEOUT, **settings: object) -> list[Any]:
        """Runs any statement, with these of ClickHouse's or the driver's settings."""
        if self._deadline:
            seconds_left = self._deadline - time.monotonic()
            if seconds_left < 0.001:  # The server would take less than that for no limit.
                raise TooSlowError
            settings |= {"max_execution_time": f"{seconds_left:.3f}"}
            timeout = min(timeout, seconds_left + 1)
        with self._translated_errors():
            return list(self._execute(statement, None, timeout, settings))

    def value(self, select: str, **settings: Any) -> Any:
        return self.rows(select, **settings)[0][0]

    def insert(self, table: str, columns: Mapping[str, Sequence[object]], timeout: float) -> None:
        statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES"
        with self._translated_errors(saves_rows=True):
            try:
                self._execute(statement, list(columns.values()), timeout, _EVERY_INSERT)
            except (AttributeError, TypeError):
                # The driver fails in this way when it has to write a number as a text, for example.
                raise TypeMismatchError from None

    def insert_selected(self, table: str, select: str) -> None:
        with self._translated_errors(saves_rows=True):
            self._execute(f"INSERT INTO {table} {select}", None, TIMEOUT, _EVERY_INSERT)

    def _connect(self) -> None:
        # The driver's timeout applies to each address, and does not cover the name lookup.
        within(3 * _CONNECT_TIMEOUT, self._client.connection.connect)

    def _execute(
        self, statement: str, columns: object, timeout: float, settings: Mapping[str, object]
    ) -> Any:
        connection = self._client.connection
        connection.send_receive_timeout = timeout
        # The driver disconnects after any error, even a refused row.
        if not connection.connected:
            self._connect()
        connection.socket.settimeout(timeout)
        return self._client.execute(
            statement, columns, settings=settings, columnar=columns is not None
        )

    @contextlib.contextmanager
    def _translated_errors(self, *, saves_rows: bool = False) -> Iterator[None]:
        try:
            yield
        except (Error, OSError, EOFError, UnicodeError) as error:
            code = error.code if isinstance(error, ServerException) else None
            if code == errors.TIMEOUT_EXCEEDED and self._deadline:
                raise TooSlowError from None
            if code == errors.TOO_MANY_ROWS_OR_BYTES:
                raise TooLargeError(errors.classify(error, self.name)) from None
            raise errors.classify(error, self.name, saves_rows=saves_rows) from None
