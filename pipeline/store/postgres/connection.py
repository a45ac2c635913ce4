"""A connection to PostgreSQL, with a deadline on every call.

logmq keeps no state in the session, so it can connect through a pooler in transaction mode.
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

# Every call gets this many seconds, and a caller may ask for more.
DEADLINE = 30.0
# An entry is acked once its row is committed, so a commit must be synchronous whatever the server's
# default is. The timeouts make the server release the locks of a transaction that logmq has given
# up on. A value that the operator has set to something safe is kept.
_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config(name, value, true) FROM (VALUES
        ('synchronous_commit', 'off', 'on'),
        ('statement_timeout', '0', '{ms}'),
        ('idle_in_transaction_session_timeout', '0', '{ms}')
    ) AS wanted (name, unsafe, value) WHERE current_setting(name) = unsafe
"""


class Connection:
    """Connects to the primary of the URL's hosts. With `any_host`, a standby is the fallback."""

    def __init__(self, url: str, *, any_host: bool = False) -> None:
        self.name = f"the store at {mask_url(url)}"
        with options_for(url) as options:
            host_count = str(options.get("host", "")).count(",") + 1
            try:
                primary = {"target_session_attrs": "read-write"} if host_count > 1 else {}
                self._db = self._connect(primary | options, host_count)
            except OutageError:
                if not (any_host and host_count > 1):
                    raise
                self._db = self._connect(options, host_count)
        self._socket = socket.socket(fileno=os.dup(self._db.fileno()))
        self._has_deadline = False
        self._has_timed_out = False

    @property
    def encoding(self) -> str | None:
        return self._db.info.parameter_status("server_encoding")

    def close(self) -> None:
        self._db.close()
        self._socket.close()

    def run(self, statement: str, values: Sequence[object] | None = None) -> int:
        """Runs a statement, and returns how many rows it changed."""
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
            # The server times out at 90 % of the deadline, so that its own error arrives first.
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
        """Puts one deadline on all the calls in the block, and translates their errors.

        TCP keepalives are not enough, because a proxy answers them even when the server is gone.
        """
        if self._has_deadline:
            yield
            return
        timer = threading.Timer(DEADLINE + more_seconds, self._give_up)
        timer.start()
        self._has_deadline = True
        try:
            yield
        except psycopg.Error as error:
            if self._has_timed_out:
                raise OutageError(f"{self.name}: no answer in {timer.interval:.0f} s") from None
            raise classify(error, self.name, saves_rows=saves_rows) from None
        finally:
            self._has_deadline = False
            timer.cancel()
            timer.join()

    def _connect(self, options: dict[str, Any], host_count: int) -> psycopg.Connection[Any]:
        connect = partial(psycopg.connect, autocommit=True, prepare_threshold=None, **options)
        # libpq's connect_timeout applies to each address, and does not cover the name lookup.
        try:
            return within(DEADLINE / 2 * host_count, connect)
        except TimeoutError as error:
            raise OutageError(f"{self.name}: {error}") from None
        except psycopg.ProgrammingError:
            raise SettingsError("store.url: has an option with a bad value") from None
        except psycopg.Error as error:
            raise classify(error, self.name) from None

    def _give_up(self) -> None:
        self._has_timed_out = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
