"""Finds the successes that Outpost's own service handled, whose only trace is a saved row."""

import contextlib
from collections.abc import Mapping

from msgspec.structs import replace

from pipeline.entry.parsing import split_ids
from pipeline.errors import OutageError, StoreOutageError
from pipeline.store.interface import Query, Store, TooSlowError

_QUERY_TIMEOUT = 4  # This is short, since the caller must keep sending heartbeats.
# In a store of whole rows, the search reads at most this many. After so many failures, an earlier
# success makes little difference.
_MAX_ROWS = 2000


class SavedSuccesses:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Results are kept through an outage, so that a retry continues where the last try stopped.
        self._found: dict[Query, int | None] = {}

    def latest(self, time_ranges: Mapping[str, tuple[int, int]]) -> dict[str, int]:
        """Returns each destination's latest success within its time range. All times are in ns."""
        queries = {name: _query(name, *time_range) for name, time_range in time_ranges.items()}
        try:
            self._look_up([query for query in queries.values() if query not in self._found])
        except TooSlowError:
            raise StoreOutageError("the store is slow to list attempts") from None
        except OutageError as error:
            raise StoreOutageError(str(error)) from None
        found = self._found
        self._found = {}
        return {name: us * 1000 for name, query in queries.items() if (us := found[query])}

    def _look_up(self, queries: list[Query]) -> None:
        if not queries:
            return
        with contextlib.closing(self._store.open_reader(_QUERY_TIMEOUT)) as reader:
            for query in queries:
                if self._store.is_columnar:
                    rows = reader.search(replace(query, failed=False), 1)
                else:
                    rows = reader.search(query, _MAX_ROWS)
                self._found[query] = next((row.time_us for row in rows if not row.failed), None)


def _query(destination: str, since_ns: int, until_ns: int) -> Query:
    tenant_id, destination_id = split_ids(destination)
    return Query(tenant_id, destination_id, since_us=since_ns // 1000, until_us=until_ns // 1000)
