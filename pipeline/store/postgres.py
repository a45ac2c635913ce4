"""The log store in PostgreSQL."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pipeline.common.addresses import mask_url
from pipeline.entry.parsing import Entry
from pipeline.errors import LogmqError, SettingsError, UnavailableError, first_line
from pipeline.store import base
from pipeline.store.base import COLUMNS, Cursor, Query, RefusedError, Row, Store

_MIGRATION_LOCK = int.from_bytes(b"logmq")
# A host that vanishes sends no reset. With these, its connection fails within seconds.
_DEFAULTS = {
    "application_name": "logmq",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_TYPES = ("int8", "text", "text", "text", "text", "bool", "bytea", "bytea")
# Nodes insert in one order, so that overlapping batches cannot deadlock. Ids follow arrival, which
# breaks ties in time, and the first of two copies wins.
_INSERT = f"""
    INSERT INTO logmq_entries (id, {COLUMNS}) OVERRIDING SYSTEM VALUE
    SELECT * FROM (
        SELECT nextval((SELECT pg_get_serial_sequence('logmq_entries', 'id')::regclass)) AS id, *
        FROM unnest({", ".join(f"%b::{kind}[]" for kind in _TYPES)}) AS batch ({COLUMNS})
        OFFSET 0
    ) AS numbered
    ORDER BY attempt_id COLLATE "C", tenant_id COLLATE "C", id
    ON CONFLICT (attempt_id, tenant_id) DO NOTHING
"""
_DELETE = """
    DELETE FROM logmq_entries WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM logmq_entries WHERE time_us < %s
        ORDER BY time_us LIMIT %s FOR UPDATE SKIP LOCKED
    ))
"""
# Classes of SQLSTATE that blame a row: bad data, a constraint, a size limit, a trigger's RAISE.
_REFUSALS = ("22", "23", "54", "P0")


class PostgresStore(Store):
    def __init__(self, url: str, *, create: bool) -> None:
        self._address = mask_url(url)
        try:
            options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            raise SettingsError("store.url: is not a valid PostgreSQL URL") from None
        with self._errors():
            self._db = psycopg.connect(autocommit=True, **options)
        try:
            with self._errors():
                self._prepare() if create else self._check()
        except LogmqError:
            self.close()
            raise

    def save(self, entries: Sequence[Entry]) -> None:
        columns = [[getattr(entry, name) for entry in entries] for name in Row.__struct_fields__]
        with self._errors():
            self._db.execute(_INSERT, columns)

    def delete_before(self, time_us: int, limit: int) -> int:
        with self._errors():
            return self._db.execute(_DELETE, (time_us, limit)).rowcount

    def count(self, query: Query) -> int:
        where, values = base.conditions(query, None, "%s")
        return int(self._fetch(f"SELECT count(*) FROM logmq_entries WHERE {where}", values)[0][0])

    def identity(self) -> str:
        return f"postgresql {self._fetch('SELECT store_id FROM logmq_schema')[0][0]}"

    def close(self) -> None:
        self._db.close()

    def _page(self, query: Query, before: Cursor | None, limit: int) -> list[Cursor]:
        where, values = base.conditions(query, before, "%s")
        select = f"SELECT time_us, id FROM logmq_entries WHERE {where}"
        return self._fetch(f"{select} ORDER BY time_us DESC, id DESC LIMIT {limit}", values)

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        select = f"SELECT {COLUMNS} FROM logmq_entries WHERE id = ANY (%s)"
        return [Row(*row) for row in self._fetch(f"{select} ORDER BY time_us DESC, id DESC", [ids])]

    def _fetch(self, select: str, values: Sequence[object] = ()) -> list[Any]:
        with self._errors():
            return self._db.execute(select, values, prepare=False, binary=True).fetchall()

    def _version(self) -> int:
        if not self._fetch("SELECT to_regclass('logmq_schema') IS NOT NULL")[0][0]:
            return 0
        version: int = self._fetch("SELECT version FROM logmq_schema")[0][0]
        latest = len(base.migrations("postgres"))
        base.check_version(f"the store at {self._address}", version, latest)
        return version

    def _check(self) -> None:
        if not self._version():
            raise LogmqError(f"there is no log store at {self._address}; `logmq run` creates it")

    def _prepare(self) -> None:
        # An entry is acked on the strength of this commit, whatever the server's default.
        if self._fetch("SHOW synchronous_commit")[0][0] == "off":
            self._db.execute("SET synchronous_commit = on")
        steps = base.migrations("postgres")
        if self._version() == len(steps):
            return
        # Held outside the transaction, which must begin after another node's has committed.
        self._db.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
        with self._db.transaction():
            version = self._version()
            if not version:
                self._db.execute(
                    "CREATE TABLE logmq_schema AS "
                    "SELECT 0 AS version, gen_random_uuid() AS store_id"
                )
            for step in steps[version:]:
                self._db.execute(step)
            self._db.execute("UPDATE logmq_schema SET version = %s", [len(steps)])
        self._db.execute("SELECT pg_advisory_unlock(%s)", [_MIGRATION_LOCK])

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            message = error.diag.message_primary or first_line(error)
            if (error.sqlstate or "").startswith(_REFUSALS):
                raise RefusedError(message) from None
            raise UnavailableError(f"the store at {self._address}: {message}") from None
