"""Copies one store's rows to another.

A copy keeps no cursor, but asks the target which attempts it lacks. So a second run also finds rows
that were committed out of order, and a run can resume into any target.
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
    # The target had this many of the rows already.
    present: int
    copied: int
    # This maps each refused attempt to the target's reason.
    refused: dict[str, str]


def copy_rows(source: Reader, target: Target) -> Iterator[Step]:
    """Copies the rows that the target lacks, and yields the counts of each step."""
    for page in source.contents():
        saved = target.saved_among({attempt: time_us for (time_us, _), attempt in page.items()})
        missing = [position for position, attempt in page.items() if attempt not in saved]
        yield Step(len(page) - len(missing), 0, {})
        batch: list[Entry] = []
        for positions in in_groups(missing, ROWS_AT_ONCE):
            found = {row.position: row for row in source.rows_at(positions)}
            batch += [found[position].as_entry() for position in positions if position in found]
            if positions[-1] == missing[-1] or sum(entry.size for entry in batch) > _BATCH_BYTES:
                refused = save_all_but_refused(target, batch)
                yield Step(0, len(batch) - len(refused), refused)
                batch = []
