"""Copies one store's rows to another.

It keeps no place of its own, but asks the target which attempts it lacks. So a second run also
finds rows that were committed out of order, and any target will do.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pipeline.common.groups import in_groups
from pipeline.entry.parsing import Entry
from pipeline.store.interface import Reader, Target
from pipeline.store.refusals import save_all_but_refused
from pipeline.store.search import ROWS_AT_ONCE

_BATCH_BYTES = 16 * 2**20


class Step(NamedTuple):
    present: int  # rows that the target had already
    copied: int
    refused: dict[str, str]  # the reasons, by attempt


def copy_rows(source: Reader, target: Target) -> Iterator[Step]:
    for page in source.contents():
        saved = target.saved_among(list(page.values()))
        missing = [place for place, attempt in page.items() if attempt not in saved]
        yield Step(len(page) - len(missing), 0, {})
        batch: list[Entry] = []
        for places in in_groups(missing, ROWS_AT_ONCE):
            found = {row.place: row for row in source.rows_at(places)}
            batch += [found[place].as_entry() for place in places if place in found]
            if places[-1] == missing[-1] or sum(entry.size for entry in batch) > _BATCH_BYTES:
                refused = save_all_but_refused(target, batch)
                yield Step(0, len(batch) - len(refused), refused)
                batch = []
