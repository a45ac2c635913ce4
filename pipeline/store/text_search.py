"""Finds the entries whose event's data contains a text, in any store.

The store narrows the rows down by a part of the text that JSON never escapes. The rest of the test
is made here, so that every store gives the same answer.
"""

import contextlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from pipeline.entry.fields import code_of, data_of, topic_of
from pipeline.store.interface import GroupBy, Position, Query, Row, Store, Tally, TooSlowError
from pipeline.store.search import period_us

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 _.,:@#$-]+")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def contains(event: bytes, text: str) -> bool:
    """Returns whether the text is in the event's data, as it is written or without its escapes."""
    data = data_of(event).decode(errors="replace")
    if text in data:
        return True
    return "\\" in data and text in _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), data)


class TextSearch:
    """Answers queries as a `Searcher`, and raises TooSlowError after `seconds` of searching."""

    def __init__(self, store: Store, text: str, seconds: float) -> None:
        self._store = store
        self._text = text
        self._seconds_left = seconds

    def search(
        self, query: Query, limit: int | None = None, before: Position | None = None
    ) -> Iterator[Row]:
        return islice(self._matches(query, before), limit or None)

    def count(self, query: Query) -> int:
        return sum(1 for _ in self.search(query))

    def tally(self, query: Query, by: GroupBy) -> list[Tally]:
        counts = Counter((_key_of(row, by), bool(row.failed)) for row in self.search(query))
        keys = {key for key, _ in counts}
        return [Tally(k, counts[k, False] + counts[k, True], counts[k, True]) for k in keys]

    def _matches(self, query: Query, before: Position | None) -> Iterator[Row]:
        part = max(_NEVER_ESCAPED.findall(self._text), key=len, default=None)
        query = replace(query, event_text=part)
        while True:
            with contextlib.closing(self._store.open_reader(self._seconds_left)) as reader:
                paused = 0.0
                began = time.monotonic()
                try:
                    for row in reader.search(query, before=before):
                        before = row.position
                        if contains(row.event, self._text):
                            yielded_at = time.monotonic()
                            yield row
                            paused += time.monotonic() - yielded_at
                    return
                except TooSlowError:
                    # The time that the caller took, as in a pager, was not spent on searching.
                    self._seconds_left -= time.monotonic() - began - paused
                    if self._seconds_left < 1:
                        raise


def _key_of(row: Row, by: GroupBy) -> tuple[str | int, ...]:
    if us := period_us(by):
        return (row.time_us - row.time_us % us,)
    match by:
        case "tenant":
            return (row.tenant_id,)
        case "destination":
            return row.tenant_id, row.destination_id
        case "code":
            return (code_of(row.attempt),)
    return (topic_of(row.event),)
