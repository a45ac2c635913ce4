"""Tells a row that the store refuses from a store that refuses every row.

The error's code does not show which it is, because a constraint or a trigger gives the same code
either way. So logmq blames an entry only if the store accepts some other row, in a write that is
rolled back, both just before and just after it refuses the entry.
"""

import secrets
import time
from collections.abc import Sequence

from msgspec.structs import replace

from pipeline.entry.parsing import Entry, parse
from pipeline.errors import EntryError, NeedsPersonError
from pipeline.store.interface import Writer

# The test entry has an ordinary size, so a size limit that refuses every real row refuses it too.
_TEST_ENTRY = parse(
    b'{"event": {"id": "logmq", "tenant_id": "logmq", "topic": "logmq.test", "data": {"a": "%b"}},'
    b' "attempt": {"id": "logmq", "destination_id": "logmq", "status": "success", "code": "200",'
    b' "response_data": {"body": "%b"}}}' % (b"x" * 150, b"x" * 100)
)


def save_all_but_refused(
    writer: Writer, entries: Sequence[Entry], saved_before: Entry | None = None
) -> dict[str, str]:
    """Saves every entry that the store accepts, and returns why it refused the rest, by message id.

    `saved_before` is an entry that the store accepted earlier. Raises NeedsPersonError if the store
    refuses every row.
    """
    try:
        writer.save(entries)
    except EntryError:
        # A table may have rules that the test entry breaks, so real entries are tried too.
        now_us = time.time_ns() // 1000
        samples = [replace(e, time_us=now_us) for e in (saved_before, _TEST_ENTRY) if e]
        samples += entries[:: max(1, len(entries) // 8)]
        _require_any_accepted(writer, samples)
        refused = _save_by_halves(writer, entries)
        _require_any_accepted(writer, samples)
        return refused
    return {}


def _require_any_accepted(writer: Writer, entries: list[Entry]) -> None:
    """Raises NeedsPersonError unless the store accepts one of the entries under a new id."""
    refusal = ""
    for entry in entries:
        with_new_id = replace(entry, attempt_id=f"{entry.attempt_id}-{secrets.token_hex(4)}")
        try:
            return writer.save([with_new_id], commit=False)
        except EntryError as error:
            refusal = refusal or str(error)
    raise NeedsPersonError(
        f"the store refuses every row: {refusal}",
        "undo the change to its table, its triggers or its grants",
    )


def _save_by_halves(writer: Writer, entries: Sequence[Entry]) -> dict[str, str]:
    """Saves the entries, and halves a refused batch until it finds the entries at fault."""
    try:
        writer.save(entries)
    except EntryError as error:
        if len(entries) == 1:
            return {entries[0].message_id: f"the store refused the entry: {error}"}
        middle = len(entries) // 2
        return _save_by_halves(writer, entries[:middle]) | _save_by_halves(writer, entries[middle:])
    return {}
