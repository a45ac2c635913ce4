"""A connection to PostgreSQL, with a deadline on every call.

It keeps no state in the session, so a transaction pooler may stand in between.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import psycopg

from pipeline.common.addresses import mask_url
from pipeline.common.threads import within
from pipeline.errors import OutageError, SettingsError
from pipeline.store.postgres.errors import classify
from pipeline.store.postgres.options import options_for

DEADLINE = 30.0  # for a call that does not give its own
# An entry is acked on the strength of a commit, whatever the server's default has become. The
# timeouts make the server let go of the locks of a transaction that logmq has given up on.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config(name, value, true) FROM (VALUES
        ('synchronous_commit', 'off', 'on'),
        ('statement_timeout', '0', '{ms}'),
        ('idle_in_transaction_session_timeout', '0', '{ms}')
    ) AS wanted (name, unsafe, value) WHERE current_setting(name) = unsafe
"""


class Connection:
    """Of several hosts it takes the primary; with `any_host`, another if that is down."""

    def __init__(self, url: str, *, any_host: bool = False) -> None:
        self.name = f"the store at {mask_url(url)}"
        with options_for(url) as options:
            hosts = str(options.get("host", "")).count(",") + 1
            try:
                primary = {"target_session_attrs": "read-write"} if hosts > 1 else {}
                self._db = self._connect(primary | options, hosts)
            except OutageError:
                if not (any_host and hosts > 1):
                    raise
                self._db = self._connect(options, hosts)
        self._socket = socket.socket(fileno=os.dup(self._db.fileno()))
        self._has_deadline = False
        self._is_overdue = False

    @property
    def encoding(self) -> str | None:
        return self._db.info.parameter_status("server_encoding")

    def close(self) -> None:
        self._db.close()
        self._socket.close()

    def run(self, statement: str, values: Sequence[object] | None = None) -> int:
        """Returns how many rows it changed."""
        with self.deadline():
            return self._db.execute(statement, values).rowcount

    def rows(self, select: str, values: Sequence[object] = ()) -> list[Any]:
        with self.deadline():
            return self._db.execute(select, values, binary=True).fetchall()

    def value(self, select: str, values: Sequence[object] = ()) -> Any:
        return self.rows(select, values)[0][0]

    @contextlib.contextmanager
    def transaction(
        self, more_seconds: float = 0, *, commit: bool = True, saves_rows: bool = False
    ) -> Iterator[None]:
        with self.deadline(more_seconds, saves_rows=saves_rows):
            self._db.execute(_BEGIN.format(ms=round((DEADLINE + more_seconds) * 900)))
            try:
                yield
                self._db.execute("COMMIT" if commit else "SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK")
            except BaseException:
                with contextlib.suppress(psycopg.Error):
                    self._db.rollback()
                raise

    @contextlib.contextmanager
    def deadline(self, more_seconds: float = 0, *, saves_rows: bool = False) -> Iterator[None]:
        """Covers the calls within it. Keepalives cannot: a proxy answers them itself."""
        if self._has_deadline:
            yield
            return
        timer = threading.Timer(DEADLINE + more_seconds, self._give_up)
        timer.start()
        self._has_deadline = True
        try:
            yield
        except psycopg.Error as error:
            if self._is_overdue:
                raise OutageError(f"{self.name}: no answer in {timer.interval:.0f} s") from None
            raise classify(error, self.name, saves_rows=saves_rows) from None
        finally:
            self._has_deadline = False
            timer.cancel()
            timer.join()

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _connect(self, options: dict[str, Any], hosts: int) -> psycopg.Connection[Any]:
        connect = partial(psycopg.connect, autocommit=True, prepare_threshold=None, **options)
        try:  # connect_timeout is for each address, and leaves out the name lookup.
            return within(DEADLINE / 2 * hosts, connect)
        except TimeoutError as error:
            raise OutageError(f"{self.name}: {error}") from None
        except psycopg.ProgrammingError:
            raise SettingsError("store.url: has an option with a bad value") from None
        except psycopg.Error as error:
            raise classify(error, self.name) from None

    def _give_up(self) -> None:
        self._is_overdue = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
