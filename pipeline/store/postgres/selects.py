"""Runs a reader's statements. The server cancels a statement at the reader's deadline, if any."""

import time
from collections.abc import Sequence
from typing import Any

from pipeline.errors import OutageError
from pipeline.store.interface import TooSlowError
from pipeline.store.postgres.connection import Connection

# A reader without a deadline may scan the whole table, so each statement gets this much extra time.
_EXTRA_SCAN_SECONDS = 1770
_SET_LIMITS = """
    SELECT set_config('statement_timeout', %s, true),
        set_config('max_parallel_workers_per_gather', '0', true)
"""


class Selects:
    def __init__(self, db: Connection, seconds: float | None) -> None:
        self._db = db
        self.close = db.close
        self._deadline = seconds and time.monotonic() + seconds

    def fetch(self, select: str, values: Sequence[object]) -> list[Any]:
        if not self._deadline:
            with self._db.deadline(_EXTRA_SCAN_SECONDS):
                return self._db.rows(select, values)
        try:
            seconds_left = self._deadline - time.monotonic()
            if seconds_left > 0:
                with self._db.transaction():
                    self._db.run(_SET_LIMITS, [f"{seconds_left * 1000 + 1:.0f}"])
                    return self._db.rows(select, values)
        except OutageError:
            if time.monotonic() < self._deadline:
                raise
        raise TooSlowError
