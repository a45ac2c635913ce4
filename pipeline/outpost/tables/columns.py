"""Turns an entry into the column values that Outpost's own log service would write."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from math import isinf
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from pipeline.entry import surrogates
from pipeline.entry.parsing import Entry, explain
from pipeline.entry.times import EPOCH, is_unset, parse_ns
from pipeline.errors import EntryError

# Outpost writes Go's zero time where an entry has no time.
NO_TIME = datetime(1, 1, 1, tzinfo=UTC)
_NULL = Raw(b"null")
_MAX_ATTEMPT_NUMBER = 2**31 - 1
_MAX_CACHED_LENGTH = 200
_GO_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}


class Columns(NamedTuple):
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
    code: str
    response_data: str
    event_time: datetime
    eligible_for_retry: bool
    event_data: str
    event_metadata: str
    # The last two values go only to the table `events`.
    own_event_id: str
    matched: str


class _Event(Struct, gc=False):
    tenant_id: str | None = None
    topic: str | None = None
    time: str | None = None
    metadata: dict[str, str | None] | None = None
    matched_destination_ids: list[str | None] | None = None
    data: Raw = _NULL


class _Payload(Struct, gc=False):
    data: Raw = _NULL


class _Attempt(Struct, gc=False):
    event_id: str | None = None
    destination_type: str | None = None
    status: str | None = None
    attempt_number: Any = None
    manual: bool | None = None
    time: str | None = None
    code: str | None = None
    response_data: Raw = _NULL


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_attempt = msgspec.json.Decoder(_Attempt).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def columns_of(entry: Entry) -> Columns:
    """Returns an entry's values. Raises EntryError if Outpost could not read the entry either."""
    event, attempt = _decode(entry)
    if entry.attempt_number > _MAX_ATTEMPT_NUMBER:
        raise EntryError(f"attempt.attempt_number: is above {_MAX_ATTEMPT_NUMBER}")
    metadata = event.metadata
    matched = event.matched_destination_ids
    # This runs for every entry, so the values go by position, which is faster than by keyword.
    return Columns(
        NO_TIME if _is_absent(attempt.time) else _as_datetime(entry.time_us, "attempt"),
        entry.attempt_id,
        attempt.event_id or "",
        event.tenant_id or "",
        entry.destination_id,
        attempt.destination_type or "",
        event.topic or "",
        attempt.status or "",
        0 if attempt.attempt_number is None else entry.attempt_number,
        attempt.manual is True,
        attempt.code or "",
        _as_go_writes(attempt.response_data),
        NO_TIME if event.time is None else _as_datetime(_event_us(event.time), "event"),
        entry.eligible_for_retry,
        str(event.data, "utf-8"),
        _encode_sorted({k: v or "" for k, v in metadata.items()}).decode() if metadata else "{}",
        entry.event_id,
        _encode_sorted([name or "" for name in matched]).decode() if matched else "[]",
    )


def _decode(entry: Entry) -> tuple[_Event, _Attempt]:
    try:
        return _decode_event(entry.event), _decode_attempt(entry.attempt)
    except ValueError:
        pass
    part = "event"
    try:
        event = _decode_event(surrogates.replace_lone_surrogates(entry.event))
        hidden = msgspec.json.decode(surrogates.hide_lone_surrogates(entry.event), type=_Payload)
        event.data = Raw(surrogates.restore_lone_surrogates(bytes(hidden.data)))
        part = "attempt"
        return event, _decode_attempt(surrogates.replace_lone_surrogates(entry.attempt))
    except ValueError as error:
        raise EntryError(explain(error, part)) from None


def _is_absent(time: str | None) -> bool:
    return time is None or is_unset(time)


def _event_us(text: str) -> int:
    try:
        return parse_ns(text) // 1000
    except ValueError:
        raise EntryError("event.time: expected RFC 3339 with an offset") from None


def _as_datetime(time_us: int, part: str) -> datetime:
    try:
        return EPOCH + timedelta(0, 0, time_us)
    except OverflowError:
        raise EntryError(f"{part}.time: is outside the years 1 to 9999") from None


def _as_go_writes(value: Raw) -> str:
    """Returns `response_data` as Outpost writes it."""
    text = str(value, "utf-8")
    # Most replies are a few short ones, such as "OK", over and over.
    return _reencoded_cached(text) if len(text) < _MAX_CACHED_LENGTH else _reencoded(text)


def _reencoded(text: str) -> str:
    """Outpost decodes the JSON and encodes it again, which sorts keys and rounds numbers."""
    if text == "null":
        return text
    if not text.startswith("{"):
        raise EntryError("attempt.response_data: expected an object or null")
    try:
        text = _encode_sorted(_decode_numbers(text)).decode()
    except RecursionError:
        raise EntryError("attempt.response_data: is nested too deep") from None
    return with_go_escapes(text)


def with_go_escapes(text: str) -> str:
    """Escapes the characters of a JSON text that Go escapes, in case it ends up in HTML."""
    is_plain = text.isascii() and not ("<" in text or ">" in text or "&" in text)
    return text if is_plain else text.translate(_GO_ESCAPES)


def _go_number(text: str) -> Raw:
    """Returns a JSON number as Go prints a float64, so 1.0 becomes 1 and 1e-07 becomes 1e-7."""
    if len(text) < 16 and text.isdigit():
        return Raw(text)
    number = float(text)
    # Outpost's log service would refuse the entry, and its API could not read the row.
    if isinf(number):
        raise EntryError("attempt.response_data: holds a number that is too large")
    if number and not 1e-6 <= abs(number) < 1e21:
        return Raw(repr(number).replace("e-0", "e-"))
    return Raw(f"{Decimal(repr(number)):f}".removesuffix(".0"))


_decode_numbers = json.JSONDecoder(parse_int=_go_number, parse_float=_go_number).decode
_reencoded_cached = lru_cache(1024)(_reencoded)
