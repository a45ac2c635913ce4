"""Tells a row that the store refuses from a store that refuses every row.

An error's code cannot: a constraint or a trigger gives the same one either way. So an entry is
blamed only if the store would take some other row just before and just after.
"""

import secrets
import time
from collections.abc import Sequence

from msgspec.structs import replace

from pipeline.entry.parsing import Entry, parse
from pipeline.errors import EntryError, NeedsPersonError
from pipeline.store.interface import Writer

# Of an ordinary size, so that a limit which every real row breaks refuses it too.
_MADE_UP = parse(
    b'{"event": {"id": "logmq", "tenant_id": "logmq", "topic": "logmq.test", "data": {"a": "%b"}},'
    b' "attempt": {"id": "logmq", "destination_id": "logmq", "status": "success", "code": "200",'
    b' "response_data": {"body": "%b"}}}' % (b"x" * 150, b"x" * 100)
)


def save_all_but_refused(
    writer: Writer, entries: Sequence[Entry], saved_before: Entry | None = None
) -> dict[str, str]:
    """Returns the reasons of those that were refused, by message id."""
    try:
        writer.save(entries)
    except EntryError:
        # A table may have rules that a made-up row breaks, so real ones are tried too.
        now_us = time.time_ns() // 1000
        others = [replace(e, time_us=now_us) for e in (saved_before, _MADE_UP) if e]
        others += entries[:: max(1, len(entries) // 8)]
        _require_any_to_pass(writer, others)
        refused = _halve(writer, entries)
        _require_any_to_pass(writer, others)
        return refused
    return {}


def _require_any_to_pass(writer: Writer, entries: list[Entry]) -> None:
    refusal = ""
    for entry in entries:
        unsaved = replace(entry, attempt_id=f"{entry.attempt_id}-{secrets.token_hex(4)}")
        try:
            return writer.save([unsaved], commit=False)
        except EntryError as error:
            refusal = refusal or str(error)
    raise NeedsPersonError(
        f"the store refuses every row: {refusal}",
        "undo the change to its table, its triggers or its grants",
    )


def _halve(writer: Writer, entries: Sequence[Entry]) -> dict[str, str]:
    try:
        writer.save(entries)
    except EntryError as error:
        if len(entries) == 1:
            return {entries[0].message_id: f"the store refused the entry: {error}"}
        middle = len(entries) // 2
        return _halve(writer, entries[:middle]) | _halve(writer, entries[middle:])
    return {}
