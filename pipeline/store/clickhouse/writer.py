"""Saves to the ClickHouse store, which several nodes may share."""

import secrets
import time
from collections.abc import Sequence
from operator import attrgetter
from zlib import crc32

from pipeline.common.closing import closed_on_error
from pipeline.entry.fields import summary_of
from pipeline.entry.parsing import Entry
from pipeline.errors import NeedsPersonError
from pipeline.store.clickhouse.connection import Connection, each_of, literals
from pipeline.store.clickhouse.own_table import SCHEMA, TABLE, Versioned
from pipeline.store.clickhouse.saving import Blocks, TableWriter
from pipeline.store.interface import Identity, Store, Target
from pipeline.store.search import SAVED_FIELDS

# The table merges only copies that have the same time. A copy with another time, as any copy of an
# entry without one has, is looked for among this many of the newest rows. A search of all rows for
# each batch would cost several times as much as saving it, and more as the table grew.
RECENT_ROWS = 1_000_000
# The start of those rows is found again after this many seconds, or a tenth as many new rows.
_RECENT_INTERVAL = 60.0
# The low bits of a row's id tell apart the writers that save in the same µs.
_WRITER_BITS = 9
_SUMMARY = ("code", "topic", "attempt_number", "eligible_for_retry")


def connect(store: Store) -> Target:
    db = Connection(store)
    with closed_on_error(db):
        SCHEMA.migrate(Versioned(db))
    return ClickHouseWriter(db)


class ClickHouseWriter(TableWriter):
    def __init__(self, db: Connection) -> None:
        super().__init__(db, TABLE)
        self._next_id = secrets.randbits(_WRITER_BITS)
        self._is_recent = ""
        self._recent_until = 0.0
        self._saved_since = 0

    def check(self) -> None:
        if not SCHEMA.version_of(Versioned(self._db)):
            cause = f"{self._db.name} has lost its table {TABLE.bare_name}"
            remedy = "logmq now makes an empty one; if you have the old rows, insert them into that"
            raise NeedsPersonError(cause, remedy)

    def save(self, entries: Sequence[Entry], *, commit: bool = True) -> None:
        super().save(entries, commit=commit)
        if commit and (undated := [entry for entry in entries if entry.may_lack_time()]):
            self._delete_later_copies(undated)

    def delete_before(self, time_us: int, limit: int) -> int:
        return self._expiry.run({TABLE.name: TABLE.time.is_before(time_us)})

    def _blocks(self, entries: Sequence[Entry]) -> Blocks:
        crcs = _crcs(entries)
        firsts = _without_copies(entries, self._recently_saved(crcs))
        if not firsts:
            return {}
        saved = {name: list(map(attrgetter(name), firsts)) for name in SAVED_FIELDS}
        summaries = zip(*map(summary_of, saved["event"], saved["attempt"]), strict=True)
        columns = saved | dict(zip(_SUMMARY, map(list, summaries), strict=True))
        columns["id"] = self._draw_ids(len(firsts))
        columns["attempt_crc"] = crcs if len(firsts) == len(entries) else _crcs(firsts)
        return {TABLE: columns}

    def _draw_ids(self, count: int) -> list[int]:
        """Returns rising ids that follow the clock, so that those of all nodes are in order."""
        step = 1 << _WRITER_BITS
        first = max(self._next_id, time.time_ns() // 1000 * step + self._next_id % step)
        self._next_id = first + count * step
        return list(range(first, self._next_id, step))

    def _recently_saved(self, crcs: list[int]) -> set[Identity]:
        """Returns the attempts among the recent rows whose ids have one of these CRCs."""
        select = f"""
            SELECT attempt_id, tenant_id FROM {TABLE.name}
            PREWHERE attempt_crc IN (SELECT {each_of(crcs, "UInt32")})
            WHERE {self._recent(len(crcs))}
        """
        return set(self._db.rows(select))

    def _delete_later_copies(self, entries: Sequence[Entry]) -> None:
        """Keeps only the first row of each attempt.

        Two nodes may each find an attempt missing, and insert a copy with its own time. The node
        that inserts last sees both rows here.
        """
        select = f"""
            SELECT arrayJoin(arrayPopFront(arraySort(groupArray(id)))) FROM {TABLE.name}
            PREWHERE attempt_crc IN (SELECT {each_of(_crcs(entries), "UInt32")})
            WHERE {self._is_recent} GROUP BY attempt_id, tenant_id HAVING uniqExact(time_us) > 1
        """
        if later := [id_ for (id_,) in self._db.rows(select)]:
            is_later = f"{self._is_recent} AND id IN {literals(later)}"
            self._db.rows(f"DELETE FROM {TABLE.name} WHERE {is_later}")

    def _recent(self, new_rows: int) -> str:
        """Returns a test that at least the RECENT_ROWS newest rows pass."""
        self._saved_since += new_rows
        if time.monotonic() >= self._recent_until or self._saved_since > RECENT_ROWS // 10:
            newest = f"SELECT time_us FROM {TABLE.name} ORDER BY time_us DESC"
            found = self._db.rows(f"{newest} LIMIT 1 OFFSET {RECENT_ROWS}")
            self._is_recent = TABLE.time.is_from(found[0][0]) if found else "true"
            self._recent_until = time.monotonic() + _RECENT_INTERVAL
            self._saved_since = 0
        return self._is_recent


def _crcs(entries: Sequence[Entry]) -> list[int]:
    return [crc32(entry.attempt_id.encode()) for entry in entries]


def _without_copies(entries: Sequence[Entry], saved: set[Identity]) -> Sequence[Entry]:
    """Returns the first entry of each attempt that is not saved."""
    if not saved and len({entry.attempt_id for entry in entries}) == len(entries):
        return entries
    firsts: dict[Identity, Entry] = {}
    for entry in entries:
        firsts.setdefault((entry.attempt_id, entry.tenant_id), entry)
    return [entry for identity, entry in firsts.items() if identity not in saved]
