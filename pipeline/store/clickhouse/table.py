"""Describes a table of attempts, so that one piece of code can search logmq's own and Outpost's.

Both are ReplacingMergeTree tables in order of time. Such a table holds copies of a row until they
are merged, and only a query with FINAL leaves those out.
"""

from collections.abc import Iterable
from typing import NamedTuple

from pipeline.entry.times import ceil_ms
from pipeline.store.clickhouse.connection import each_of, literal, literals
from pipeline.store.interface import GroupBy, Query
from pipeline.store.search import period_us


def quoted(name: str) -> str:
    return "`{}`".format(name.replace("\\", "\\\\").replace("`", "\\`"))


def whole_ms(time_us: int) -> int:
    """Truncates toward 1970, as Go's client does. Rounding would give a row another key."""
    return time_us // 1000 if time_us >= 0 else ceil_ms(time_us)


class TimeColumn(NamedTuple):
    name: str
    # The column is a DateTime64(3) if this is set, and otherwise a number of µs.
    is_in_ms: bool = False

    @property
    def in_us(self) -> str:
        return f"toUnixTimestamp64Milli({self.name}) * 1000" if self.is_in_ms else self.name

    def is_from(self, time_us: int) -> str:
        return f"{self.name} >= {self._of(self._round_up(time_us))}"

    def is_before(self, time_us: int) -> str:
        return f"{self.name} < {self._of(self._round_up(time_us))}"

    def is_among(self, times_us: Iterable[int]) -> str:
        numbers = sorted(set(map(whole_ms, times_us) if self.is_in_ms else times_us))
        return f"{self.name} IN (SELECT {self._of(each_of(numbers, 'Int64'))})"

    def _round_up(self, time_us: int) -> int:
        return ceil_ms(time_us) if self.is_in_ms else time_us

    def _of(self, number: int | str) -> str:
        return f"fromUnixTimestamp64Milli(toInt64({number}))" if self.is_in_ms else str(number)


class Table(NamedTuple):
    """The tables agree on the names of all other columns."""

    bare_name: str
    time: TimeColumn
    # This column breaks ties in time.
    row_id: str
    # This expression tells a failure.
    failed: str = "failed"
    # This column has the event's data.
    event: str = "event"

    @property
    def name(self) -> str:
        """Returns the name as SQL."""
        return quoted(self.bare_name)

    def conditions(self, query: Query) -> str:
        """Returns a WHERE clause."""
        wanted = {
            "tenant_id": query.tenant_id,
            "destination_id": query.destination_id,
            "event_id": query.event_id,
            "attempt_id": query.attempt_id,
            self.failed: query.failed,
            "topic": query.topic,
        }
        tests = [f"{sql} = {literal(value)}" for sql, value in wanted.items() if value is not None]
        if query.since_us is not None:
            tests.append(self.time.is_from(query.since_us))
        if query.until_us is not None:
            tests.append(self.time.is_before(query.until_us))
        if query.codes:
            tests.append(f"code IN {literals(query.codes)}")
        if query.event_text:
            tests.append(f"position({self.event}, {literal(query.event_text)}) > 0")
        return " AND ".join(tests) or "true"

    def key(self, by: GroupBy) -> str:
        """Returns the expressions to group by."""
        if us := period_us(by):
            return f"toInt64({self.time.in_us} - positiveModulo({self.time.in_us}, {us}))"
        return {"tenant": "tenant_id", "destination": "tenant_id, destination_id"}.get(
            str(by), str(by)
        )
