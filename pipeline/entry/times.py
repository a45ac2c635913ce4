"""Converts between RFC 3339 text and whole numbers since the epoch."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_EARLIEST = datetime.min.replace(tzinfo=UTC) - EPOCH
_LATEST = datetime.max.replace(tzinfo=UTC) - EPOCH
_WHOLE_SECOND = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d):([0-5]\d|60)([Zz]|[+-]\d\d(?::?[0-5]\d)?)", re.ASCII
)
_LENGTH_BEFORE_FRACTION = len("2026-03-01T09:00:01")


def parse_ns(text: str) -> int:
    """Returns nanoseconds since the epoch. Raises ValueError unless `text` is RFC 3339."""
    head, dot, rest = text.partition(".")
    offset = rest.lstrip("0123456789")
    fraction = rest.removesuffix(offset)
    if dot and not (fraction and len(head) == _LENGTH_BEFORE_FRACTION):
        raise ValueError("not RFC 3339")
    return _whole_second_ns(head + offset) + int(fraction[:9].ljust(9, "0"))


def is_unset(text: str) -> bool:
    """Returns whether `text` is Go's zero time, which Go writes for a time that was never set."""
    return text.startswith("0001") and parse_ns(text) == _EARLIEST // timedelta(seconds=1) * 10**9


@lru_cache(maxsize=1024)
def _whole_second_ns(text: str) -> int:
    match = _WHOLE_SECOND.fullmatch(text)
    if match is None:
        raise ValueError("not RFC 3339")
    # The seconds are added separately, since datetime refuses a leap second (:60).
    minute = datetime.fromisoformat(match[1] + match[3].upper())
    return ((minute - EPOCH) // timedelta(seconds=1) + int(match[2])) * 10**9


@lru_cache(maxsize=1024)
def format_ms(ms: int) -> str:
    return f"{format_us(ms * 1000)[:-4]}Z"


def format_us(us: int) -> str:
    """Returns RFC 3339 text in UTC."""
    return as_datetime(us).isoformat(timespec="microseconds").replace("+00:00", "Z")


def as_datetime(us: int) -> datetime:
    """An offset can put a valid time just outside the years 1 to 9999. Such a time is clamped."""
    return EPOCH + min(max(timedelta(microseconds=us), _EARLIEST), _LATEST)


def ceil_ms(us: int) -> int:
    return -(-us // 1000)


def message_ms(message_id: str) -> int:
    """Returns the time at which the broker took a message, which starts its stream id."""
    return int(message_id.partition("-")[0])


def message_time(message_id: str) -> str:
    """Returns `message_ms` in RFC 3339. The text is cached, as many messages share one ms."""
    return _format_digits(message_id.partition("-")[0])


@lru_cache(maxsize=1024)
def _format_digits(ms: str) -> str:
    return format_ms(int(ms))


def message_order(message_id: str) -> tuple[int, int]:
    ms, _, serial = message_id.partition("-")
    return int(ms), int(serial)
