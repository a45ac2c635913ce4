"""Finds the entries of a batch that a store refuses, so that each costs only itself."""

from collections.abc import Sequence

from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError
from pipeline.store.interface import Writer


def save_all_but_refused(writer: Writer, entries: Sequence[Entry]) -> dict[str, str]:
    """Halves a refused batch down to its culprits. Returns their reasons, by message id."""
    try:
        writer.save(entries)
    except EntryError as error:
        if len(entries) == 1:
            return {entries[0].message_id: f"the store refused the entry: {error}"}
        middle = len(entries) // 2
        refused = save_all_but_refused(writer, entries[:middle])
        return refused | save_all_but_refused(writer, entries[middle:])
    return {}
