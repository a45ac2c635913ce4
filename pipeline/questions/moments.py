"""Times and lengths of time, as people type them. What could be meant in two ways is refused."""

import re
from datetime import UTC, date, datetime, time, timedelta

from pipeline.entry.times import EPOCH

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([smhdw])")
_LONGEST_SPAN = 1000 * 365 * 86400
# Python's own parser takes any character before the time, so it reads an offset as a time of day.
_ISO = re.compile(
    r"""
    (?P<date> \d{4}-\d\d-\d\d | \d{8} | \d{4}-?W\d\d(?:-?\d)? )
    (?: [T ] (?P<time> \d\d:\d\d (?: :\d\d (?:[.,]\d+)? )? )
      | T (?P<short_time> \d\d | \d{4} | \d{6} (?:[.,]\d+)? ) )?
    (?: [ ]? (?: Z | UTC | GMT | (?P<offset> [+-]\d\d (?: :?[0-5]\d )? ) ) )?
    """,
    re.ASCII | re.VERBOSE,
)
# From 2001 on, a Unix time has 10 digits of seconds, and then those of ms, µs or ns.
_UNIX = re.compile(r"([1-9][0-9]{9})(?:\.([0-9]{1,9})|((?:[0-9]{3}){0,3}))")
_LIKE_A_DATE = re.compile(r"20[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]")
_EXPECTED = (
    "expected 15m, 2h, 7d, 2026-03-01, 2026-03-01T09:00:00Z, 2026-03-01T09:00+02:00 or a Unix time"
)


def span(value: str) -> float:
    """In seconds."""
    is_whole = value and not _AMOUNT.sub("", value)
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _AMOUNT.findall(value))
    if not is_whole or seconds > _LONGEST_SPAN:
        raise ValueError("expected a length of time such as 90s, 15m, 1h30m, 7d or 2w")
    return seconds


def moment(value: str) -> int:
    """In µs. `15m` is that long ago. A date or time with no offset is UTC, as the listings are."""
    if (unix := _UNIX.fullmatch(value)) and not _LIKE_A_DATE.match(value):
        return int(unix[1] + (unix[2] or unix[3]).ljust(6, "0")[:6])
    try:
        if parts := _ISO.fullmatch(value.upper()):
            given = _from_parts(parts)
        else:
            given = datetime.now(UTC) - timedelta(seconds=span(value))
    except ValueError:
        raise ValueError(_EXPECTED) from None
    return (given - EPOCH) // timedelta(microseconds=1)


def _from_parts(parts: re.Match[str]) -> datetime:
    of_day = parts["time"] or parts["short_time"]
    offset = parts["offset"] or "Z"
    if not of_day and re.fullmatch(r"[+-]\d\d|-\d{4}", offset):
        raise ValueError("it may be meant as a time of day")
    with_offset = time.fromisoformat((of_day or "00") + offset)
    return datetime.combine(date.fromisoformat(parts["date"]), with_offset)
