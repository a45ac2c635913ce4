"""Converts between an attempt's rows in Outpost's two tables and an entry that any store holds."""

import contextlib
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.structs import replace

from pipeline.entry.parsing import Entry, parse
from pipeline.entry.times import EPOCH, format_us
from pipeline.errors import EntryError
from pipeline.outpost.tables.columns import columns_of
from pipeline.store.interface import Row


class AttemptRow(NamedTuple):
    time: datetime
    id: str
    event_id: str
    tenant_id: str
    destination_id: str
    destination_type: str
    topic: str
    status: str
    attempt_number: int
    manual: bool
    code: str | None
    response_data: str | None
    event_time: datetime
    eligible_for_retry: bool
    event_data: str
    event_metadata: str


class EventRow(NamedTuple):
    time: datetime
    id: str
    tenant_id: str
    topic: str
    eligible_for_retry: bool
    data: str
    metadata: str
    # This holds the array as JSON text.
    matched_destination_ids: str


class Rows(NamedTuple):
    attempt: AttemptRow
    event: EventRow | None


class _Event(Struct):
    matched_destination_ids: object = None
    outpost_rows: Rows | UnsetType = UNSET


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def as_row(rows: Rows) -> Row:
    found = rows.attempt
    time_us = microseconds(rows.attempt.time)
    event = {
        "id": found.event_id,
        "tenant_id": found.tenant_id,
        "matched_destination_ids": _json(rows.event and rows.event.matched_destination_ids),
        "topic": found.topic,
        "eligible_for_retry": found.eligible_for_retry,
        "time": format_us(microseconds(found.event_time)),
        "metadata": _json(found.event_metadata),
        "data": _json(found.event_data),
    }
    attempt = {
        "id": found.id,
        "tenant_id": found.tenant_id,
        "event_id": found.event_id,
        "destination_id": found.destination_id,
        "destination_type": found.destination_type,
        "attempt_number": found.attempt_number,
        "manual": found.manual,
        "status": found.status,
        "time": format_us(time_us),
        "code": found.code,
        "response_data": _json(found.response_data),
    }
    return Row(
        id=found.id,
        time_us=time_us,
        tenant_id=found.tenant_id,
        destination_id=found.destination_id,
        event_id=found.event_id,
        attempt_id=found.id,
        failed=found.status.lower() != "success",
        event=msgspec.json.encode(event),
        attempt=msgspec.json.encode(attempt),
    )


def as_exact_row(rows: Rows) -> Row:
    """Returns a row from which `rows_of` can restore exactly these rows, for `store copy`.

    If the entry alone is not enough, as when `code` is NULL, the event's JSON also carries the
    original rows under the key `outpost_rows`.
    """
    row = as_row(rows)
    with contextlib.suppress(EntryError):
        if rows_of(row.as_entry()) == _compacted(rows):
            return row
    row.event = b'%b,"outpost_rows":%b}' % (row.event[:-1], msgspec.json.encode(rows))
    return row


def rows_of(saved: Entry) -> Rows:
    """Returns Outpost's rows for an entry from any store.

    Raises EntryError if Outpost could not read the entry.
    """
    try:
        event = msgspec.json.decode(saved.event, type=_Event)
    except (ValueError, RecursionError):
        # `parse` will raise a better error below.
        event = _Event()
    if event.outpost_rows is not UNSET:
        return event.outpost_rows
    entry = parse(b'{"event":%b,"attempt":%b}' % (saved.event, saved.attempt), lax=True)
    columns = columns_of(replace(entry, time_us=saved.time_us))
    # The entry's JSON may lack these values, but every store keeps them in columns.
    attempt = AttemptRow._make(columns[: len(AttemptRow._fields)])._replace(
        time=datetime.fromisoformat(format_us(saved.time_us)),
        event_id=saved.event_id,
        tenant_id=saved.tenant_id,
    )
    # Outpost writes no event row for a retry. A retry has matched destinations only if it was read
    # from Outpost's tables with an event row, which must then be restored.
    if attempt.attempt_number > 1 and event.matched_destination_ids is None:
        return Rows(attempt, None)
    event_row = EventRow(
        time=attempt.event_time,
        id=attempt.event_id,
        tenant_id=attempt.tenant_id,
        topic=attempt.topic,
        eligible_for_retry=attempt.eligible_for_retry,
        data=attempt.event_data,
        metadata=attempt.event_metadata,
        matched_destination_ids=columns.matched,
    )
    return Rows(attempt, event_row)


def _compacted(rows: Rows) -> Rows:
    """Returns the rows with their metadata in the form that `columns_of` writes.

    PostgreSQL prints jsonb with spaces, and orders the keys in its own way.
    """
    attempt, event = rows
    return Rows(
        attempt._replace(event_metadata=compact(attempt.event_metadata)),
        event and event._replace(metadata=compact(event.metadata)),
    )


def compact(metadata: str) -> str:
    """Returns metadata in the form that `columns_of` gives it, if that is possible."""
    with contextlib.suppress(ValueError):
        members = msgspec.json.decode(metadata, type=dict[str, str])
        return msgspec.json.encode(members, order="sorted").decode()
    return metadata


def _json(text: str | None) -> Raw:
    """Returns JSON text on one line. Valid JSON has line breaks only between tokens."""
    return Raw((text or "null").encode().translate(None, b"\r\n"))
