"""Parses times and durations as people type them. Ambiguous text is refused."""

import re
from datetime import UTC, date, datetime, time, timedelta

from pipeline.entry.times import EPOCH

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([smhdw])")
_MAX_DURATION_SECONDS = 1000 * 365 * 86400
# datetime.fromisoformat accepts any character between the date and the time, so it would read the
# offset in 2026-03-01+02:00 as a time of day. This pattern is stricter.
_ISO = re.compile(
    r"""
    (?P<date> \d{4}-\d\d-\d\d | \d{8} | \d{4}-?W\d\d(?:-?\d)? )
    (?: [T ] (?P<time> \d\d:\d\d (?: :\d\d (?:[.,]\d+)? )? )
      | T (?P<short_time> \d\d | \d{4} | \d{6} (?:[.,]\d+)? ) )?
    (?: [ ]? (?: Z | UTC | GMT | (?P<offset> [+-]\d\d (?: :?[0-5]\d )? ) ) )?
    """,
    re.ASCII | re.VERBOSE,
)
# Since 2001, a Unix time has 10 digits of seconds. Digits of ms, µs or ns may follow.
_UNIX = re.compile(r"([1-9][0-9]{9})(?:\.([0-9]{1,9})|((?:[0-9]{3}){0,3}))")
_LIKE_A_DATE = re.compile(r"20[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]")
_EXPECTED = (
    "expected 15m, 2h, 7d, 2026-03-01, 2026-03-01T09:00:00Z, 2026-03-01T09:00+02:00 or a Unix time"
)


def parse_duration(value: str) -> float:
    """Returns the seconds in a duration such as 90s or 1h30m."""
    is_only_amounts = value and not _AMOUNT.sub("", value)
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _AMOUNT.findall(value))
    if not is_only_amounts or seconds > _MAX_DURATION_SECONDS:
        raise ValueError("expected a length of time such as 90s, 15m, 1h30m, 7d or 2w")
    return seconds


def positive_duration(value: str) -> float:
    if (seconds := parse_duration(value)) < 0.001:
        raise ValueError("expected a length of time greater than zero")
    return seconds


def parse_time_us(value: str) -> int:
    """Returns a time as microseconds since the epoch.

    A duration such as `15m` means that long ago. A date or time with no offset is in UTC, like the
    times that the commands print.
    """
    if (unix := _UNIX.fullmatch(value)) and not _LIKE_A_DATE.match(value):
        return int(unix[1] + (unix[2] or unix[3]).ljust(6, "0")[:6])
    try:
        if parts := _ISO.fullmatch(value.upper()):
            given = _from_parts(parts)
        else:
            given = datetime.now(UTC) - timedelta(seconds=parse_duration(value))
    except ValueError:
        raise ValueError(_EXPECTED) from None
    return (given - EPOCH) // timedelta(microseconds=1)


def _from_parts(parts: re.Match[str]) -> datetime:
    of_day = parts["time"] or parts["short_time"]
    offset = parts["offset"] or "Z"
    if not of_day and re.fullmatch(r"[+-]\d\d|-\d{4}", offset):
        raise ValueError("the offset may be meant as a time of day")
    with_offset = time.fromisoformat((of_day or "00") + offset)
    return datetime.combine(date.fromisoformat(parts["date"]), with_offset)
