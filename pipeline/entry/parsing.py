"""Parses and checks an entry. Its payloads are not decoded, and keep the bytes that came in."""

import re
from hashlib import blake2b

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from pipeline.entry import surrogates
from pipeline.entry.times import is_unset, parse_ns
from pipeline.errors import EntryError

MAX_ID_BYTES = 256
# This joins ids into a key. Outpost allows a tab inside an id, and such a tab is written as NUL. No
# valid id holds a NUL, so two different pairs of ids never give the same key.
SEPARATOR = "\t"
_NUL = "\0"

ID_NAMES = ("tenant_id", "destination_id", "attempt_id")

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_ABSENT = Raw(b"null")
_IS_FAILURE = {"success": False, "failed": True, "uncertain": True}
_MAX_ATTEMPT_NUMBER = 2**53
_LF, _CR = b"\n\r"


class Entry(Struct, array_like=True, gc=False):
    message_id: str
    size: int
    tenant_id: str
    attempt_id: str
    destination_id: str
    event_id: str
    failed: bool
    attempt_number: int
    eligible_for_retry: bool
    time_us: int
    # This orders the attempt in its streak. It is the attempt's time, but never later than the time
    # at which the broker took the entry.
    order_ns: int
    event: bytes
    attempt: bytes
    destination: bytes

    def may_lack_time(self) -> bool:
        """An attempt without a time is given the last ns of the ms in which the broker took it."""
        return self.order_ns % 1_000_000 == 999_999

    def ids(self) -> dict[str, str]:
        """Returns the ids as fields for a log line."""
        return {name: getattr(self, name) for name in ID_NAMES}


class _Destination(Struct, omit_defaults=True, gc=False):
    """The fields that may leave the broker. The parser skips all others, such as credentials."""

    id: Raw = _ABSENT
    tenant_id: Raw = _ABSENT
    type: Raw = _ABSENT
    topics: Raw = _ABSENT
    config: Raw = _ABSENT
    created_at: Raw = _ABSENT
    disabled_at: Raw = _ABSENT


DESTINATION_FIELDS = _Destination.__struct_fields__


class _Body(Struct, omit_defaults=True, gc=False):
    event: Raw
    attempt: Raw
    destination: _Destination | None = None


class _Event(Struct, gc=False):
    id: str
    tenant_id: str | None = None
    eligible_for_retry: bool | None = None


class _Attempt(Struct, gc=False):
    id: str
    destination_id: str
    status: str
    tenant_id: str | None = None
    attempt_number: int | float | str | None = None
    time: str | None = None


decode_parts = msgspec.json.Decoder(_Body).decode
_decode_event = msgspec.json.Decoder(_Event).decode
_decode_attempt = msgspec.json.Decoder(_Attempt).decode
_encode = msgspec.json.Encoder().encode
# Copying a blake2b object is cheaper than making a new one.
_new_key_digest = blake2b(digest_size=16).copy


def entry_key(tenant_id: str, attempt_id: str) -> str:
    """Returns the key of an attempt's record in Redis. The ids of its events start with it too."""
    digest = _new_key_digest()
    digest.update(destination_key(tenant_id, attempt_id).encode())
    return digest.hexdigest()


def destination_key(tenant_id: str, destination_id: str) -> str:
    return (
        f"{tenant_id.replace(SEPARATOR, _NUL)}{SEPARATOR}{destination_id.replace(SEPARATOR, _NUL)}"
    )


def split_ids(joined: str) -> list[str]:
    """Splits a destination's key, or a subject, back into its ids."""
    tenant_id, destination_id, *rest = joined.split(SEPARATOR, 2)
    return [tenant_id.replace(_NUL, SEPARATOR), destination_id.replace(_NUL, SEPARATOR), *rest]


def subject_of(entry: Entry) -> str:
    """Returns the entry's subject: its tenant, destination and attempt ids, joined."""
    return f"{destination_key(entry.tenant_id, entry.destination_id)}{SEPARATOR}{entry.attempt_id}"


def ids_of(subject: str) -> dict[str, str]:
    return dict(zip(ID_NAMES, split_ids(subject), strict=True)) if subject else {}


def as_disabled(entry: Entry, when: str) -> Entry:
    """Returns a copy of the entry in which `destination.disabled_at` is `when`."""
    hidden = surrogates.hide_lone_surrogates(entry.destination)
    destination = msgspec.json.decode(hidden, type=_Destination)
    destination.disabled_at = Raw(_encode(when))
    return replace(entry, destination=surrogates.restore_lone_surrogates(_encode(destination)))


def too_large(limit: int) -> str:
    """Returns the message for an entry that exceeds the size limit."""
    return f"the entry is larger than broker.max_entry_bytes ({limit})"


def check(body: bytes, max_bytes: int) -> None:
    """Raises EntryError for a body that the batcher would dead-letter."""
    if len(body) > max_bytes:
        raise EntryError(too_large(max_bytes))
    parse(body)


def parse(
    body: bytes, message_id: str = "", taken_ms: int = 0, lax: bool = False, as_sent: bool = False
) -> Entry:
    """Returns the entry in a body.

    `taken_ms` is the time at which the broker took the entry. With `lax`, ids and statuses are
    checked as loosely as Outpost checks them, and an unknown status is a failure. The destination's
    `id` and `tenant_id` are filled in if they are missing, unless `as_sent` is set.

    Raises EntryError, which names the field or limit and never quotes a value.
    """
    if not body.isascii():
        try:
            body.decode()
        except UnicodeDecodeError as error:
            raise EntryError(f"the entry is not UTF-8 (byte {error.start})") from None
    try:
        entry = _parse(body, message_id, taken_ms, lax, as_sent)
    except EntryError:
        # The cause may be a lone surrogate. Those are rare, so they are looked for only now.
        hidden = surrogates.hide_lone_surrogates(body)
        if hidden == body:
            raise
        entry = _parse(hidden, message_id, taken_ms, lax, as_sent)
        entry.event, entry.attempt, entry.destination = map(
            surrogates.restore_lone_surrogates, (entry.event, entry.attempt, entry.destination)
        )
    # In valid JSON, a line break can only be white space between tokens, so it can be removed.
    if _LF in body or _CR in body:
        entry.event, entry.attempt, entry.destination = (
            text.translate(None, b"\r\n")
            for text in (entry.event, entry.attempt, entry.destination)
        )
    return entry


def _parse(body: bytes, message_id: str, taken_ms: int, lax: bool, as_sent: bool) -> Entry:
    part = "entry"
    try:
        parts = decode_parts(body)
        part = "event"
        event = _decode_event(parts.event)
        part = "attempt"
        attempt = _decode_attempt(parts.attempt)
    except (ValueError, RecursionError) as error:
        raise EntryError(explain(error, part)) from None

    tenant_id = attempt.tenant_id or event.tenant_id or ""
    # One check of all the ids together settles the usual case, and is faster than four.
    ids = f"{event.id}{attempt.id}{attempt.destination_id}{tenant_id}"
    is_short_ascii = len(ids) <= MAX_ID_BYTES and ids.isascii() and ids.isprintable()
    is_clearly_valid = is_short_ascii and event.id and attempt.id and attempt.destination_id
    if not (is_clearly_valid or (lax and attempt.id and _NUL not in ids)):
        _check_each_id(event, attempt, tenant_id)

    failed = _IS_FAILURE.get(attempt.status.lower(), lax or None)
    if failed is None:
        raise EntryError('attempt.status: expected "success", "failed" or "uncertain"')

    # The broker's clock counts whole ms. The cap is the end of that ms, so that attempts with finer
    # times inside it keep their order.
    latest_ns = taken_ms * 1_000_000 + 999_999
    try:
        time = attempt.time
        time_ns = latest_ns if time is None or is_unset(time) else parse_ns(time)
    except ValueError:
        raise EntryError("attempt.time: expected RFC 3339 with an offset") from None

    number = attempt.attempt_number
    destination = parts.destination
    if not as_sent:
        destination = destination or _Destination()
        if destination.id == _ABSENT:
            destination.id = Raw(_encode(attempt.destination_id))
        if destination.tenant_id == _ABSENT:
            destination.tenant_id = Raw(_encode(tenant_id))

    # This runs for every entry, so the arguments are positional, which is faster.
    return Entry(
        message_id,
        len(body),
        tenant_id,
        attempt.id,
        attempt.destination_id,
        event.id,
        failed,
        number
        if type(number) is int and 0 <= number <= _MAX_ATTEMPT_NUMBER
        else _as_attempt_number(number),
        event.eligible_for_retry is True,
        time_ns // 1000,
        time_ns if 0 <= time_ns <= latest_ns else max(0, min(time_ns, latest_ns)),
        bytes(parts.event),
        bytes(parts.attempt),
        _encode(destination),
    )


def _as_attempt_number(number: int | float | str | None) -> int:
    """Converts 12.0, "12" or "12.0" to 12, and a missing number to 1."""
    if number is None:
        return 1
    if isinstance(number, str) and re.fullmatch(r"[0-9]{1,16}(\.0+)?", number):
        number = int(number.partition(".")[0])
    if isinstance(number, str) or not 0 <= number <= _MAX_ATTEMPT_NUMBER or number % 1:
        raise EntryError("attempt.attempt_number: expected a whole number from 0 to 2^53")
    return int(number)


def explain(error: Exception, part: str) -> str:
    """Rewords a decoder's error for the sender. `part` names the part that was being decoded."""
    if isinstance(error, msgspec.ValidationError):
        problem, _, path = str(error).partition(" - at `$")
        where = (part + path.rstrip("`")).removeprefix("entry.")
        return f"{where}: {problem[0].lower()}{problem[1:]}"
    if "invalid utf-8" in str(error).lower() or isinstance(error, UnicodeDecodeError):
        return f"{part}: an id, status or time holds a lone surrogate"
    if isinstance(error, RecursionError):
        return "the entry is nested too deep to parse"
    return f"the entry is not JSON: {str(error).removeprefix('JSON is malformed: ').lower()}"


def _check_each_id(event: _Event, attempt: _Attempt, tenant_id: str) -> None:
    check_id("event.id", event.id)
    check_id("attempt.id", attempt.id)
    check_id("attempt.destination_id", attempt.destination_id)
    if tenant_id:
        check_id("attempt.tenant_id" if attempt.tenant_id else "event.tenant_id", tenant_id)


def check_id(field: str, value: str) -> None:
    if not value:
        raise EntryError(f"{field}: is empty")
    if len(value.encode()) > MAX_ID_BYTES:
        raise EntryError(f"{field}: is longer than {MAX_ID_BYTES} bytes")
    if _CONTROL.search(value):
        raise EntryError(f"{field}: holds a control character")
