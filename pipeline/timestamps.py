"""RFC 3339 text to and from whole numbers since the epoch."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d):([0-5]\d|60)(?:\.(\d{1,9})\d*)?([Zz]|[+-]\d\d:[0-5]\d)",
    re.ASCII,
)


def parse_ns(text: str) -> int:
    """Nanoseconds since the epoch. Raises ValueError unless `text` is RFC 3339 with an offset."""
    match = _RFC_3339.fullmatch(text)
    if match is None:
        raise ValueError("not RFC 3339")
    minute, second, fraction, offset = match.groups("")
    return (_minute_start(minute, offset) + int(second)) * 10**9 + int(fraction.ljust(9, "0"))


@lru_cache(maxsize=1024)
def _minute_start(minute: str, offset: str) -> int:
    return (datetime.fromisoformat(minute + offset.upper()) - EPOCH) // timedelta(seconds=1)


@lru_cache(maxsize=1024)
def format_ms(ms: int) -> str:
    moment = EPOCH + timedelta(milliseconds=ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def message_ms(message_id: str) -> int:
    """When the broker took a message: the first half of its stream id."""
    return int(message_id.partition("-")[0])
