"""Searches the PostgreSQL store."""

from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.common.addresses import mask_url
from pipeline.common.closing import closed_on_error
from pipeline.errors import LogmqError
from pipeline.store.interface import GroupBy, Position, Query, Reader, Tally
from pipeline.store.postgres.connection import Connection
from pipeline.store.postgres.selects import Selects
from pipeline.store.postgres.table import SCHEMA, Versioned
from pipeline.store.search import NEWEST_FIRST, Dialect, PagedSearch, in_pages

_PAGE = 250
# PostgreSQL's JSON functions fail the whole statement on a NUL or a lone surrogate.
_UNREADABLE_ESCAPE = (
    r"(?<!\\)((?:\\\\)*)\\u(?:0000|d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)"
)


def connect(url: str, seconds: float | None) -> Reader:
    db = Connection(url, any_host=True)
    with closed_on_error(db):
        if not SCHEMA.version_of(Versioned(db)):
            raise LogmqError(f"there is no log store at {mask_url(url)}; `logmq run` creates it")
    return PostgresReader(Selects(db, seconds))


def _json_member(column: str, name: str) -> str:
    """Returns SQL for the text of one member of a JSON column, or '' if the member is missing."""
    text = f"convert_from({column}, 'UTF8')"
    repaired = rf"regexp_replace({text}, $${_UNREADABLE_ESCAPE}$$, $$\1\\ufffd$$, 'gi')"
    has_escape = rf"strpos({text}, $$\u$$) > 0"
    return (
        f"coalesce((CASE WHEN {has_escape} THEN {repaired} ELSE {text} END)::json ->> '{name}', '')"
    )


class PostgresReader(PagedSearch):
    _sql = Dialect(
        table="logmq_entries",
        placeholder="%s",
        modulo="%%",
        code=_json_member("attempt", "code"),
        topic=_json_member("event", "topic"),
        attempt_number=_json_member("attempt", "attempt_number"),
        eligible_for_retry=_json_member("event", "eligible_for_retry"),
        event_has="position(%s IN event) > 0",
    )

    def __init__(self, selects: Selects) -> None:
        self._selects = selects

    def count(self, query: Query) -> int:
        where, values = self._sql.conditions(query)
        return int(self._fetch(f"SELECT count(*) FROM logmq_entries WHERE {where}", values)[0][0])

    def tally(self, query: Query, by: GroupBy) -> list[Tally]:
        where, values = self._sql.conditions(query)
        key = self._sql.key(by)
        select = f"SELECT count(*), count(*) FILTER (WHERE failed), {key} FROM logmq_entries"
        rows = self._fetch(f"{select} WHERE {where} GROUP BY {key}", values)
        return [Tally(row[2:], *row[:2]) for row in rows]

    def close(self) -> None:
        self._selects.close()

    def _positions(self, query: Query, before: Position | None) -> Iterator[Position]:
        return in_pages(query, self._page, _PAGE, before)

    def _page(self, query: Query, tie: Position | None, limit: int) -> list[Position]:
        where, values = self._sql.conditions(query, tie)
        select = f"SELECT time_us, id FROM logmq_entries WHERE {where}"
        return self._fetch(f"{select} {NEWEST_FIRST} LIMIT {limit}", values)

    def _fetch(self, select: str, values: Sequence[object]) -> list[Any]:
        return self._selects.fetch(select, values)
