"""Splits an answer into pages, with a cursor that leads from each page to the next."""

import base64
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pipeline.questions.parameters import Parameter

DEFAULT_ROWS = 100
MAX_ROWS = 1000
_MAX_PAGE_BYTES = 8 * 2**20

_Int64 = Annotated[int, Meta(ge=-(2**62), le=2**62)]
# A cursor holds the position at which a page ended, and its type depends on the route. It is a
# row's position in the store, an id in the history, a silence's end and id, or a rank and the name
# of a snapshot.
_POSITION_TYPES: dict[str, Any] = {
    "attempts": tuple[_Int64, _Int64 | str],
    "alerts": Annotated[str, Meta(pattern=r"\A[0-9]{1,19}-[0-9]{1,19}\Z")],
    "silences": str,
    "stats": tuple[Annotated[int, Meta(ge=0, le=2**62)], str],
}
_POSITION_TYPES["history"] = _POSITION_TYPES["alerts"]
_POSITION_TYPES["destinations"] = _POSITION_TYPES["stats"]
BAD_CURSOR = "expected the `next` of an earlier page from this route"


def _read_limit(value: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", value) and 1 <= int(value) <= MAX_ROWS):
        raise ValueError(f"expected a whole number from 1 to {MAX_ROWS}")
    return int(value)


def page_parameters(route: str) -> tuple[Parameter, Parameter]:
    """Returns the parameters `limit` and `cursor`."""

    def read_cursor(value: str) -> Any:
        try:
            text = base64.b64decode(value + "=" * (-len(value) % 4), b"-_", validate=True)
            (position,) = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).values()
            position = msgspec.json.decode(position, type=_POSITION_TYPES[route])
            if cursor_at(route, position) == value:
                return position
        except (ValueError, RecursionError):
            pass
        raise ValueError(BAD_CURSOR)

    limit = {"type": "integer", "minimum": 1, "maximum": MAX_ROWS, "default": DEFAULT_ROWS}
    return (
        Parameter(
            "limit",
            _read_limit,
            "N",
            "Return at most this many rows. A page of large rows may have fewer.",
            limit,
        ),
        Parameter("cursor", read_cursor, "CURSOR", "The `next` value of the previous page."),
    )


def page(
    route: str,
    rows: Iterable[tuple[object, Any]],
    limit: int,
    encode: Callable[[Any], bytes] = msgspec.json.encode,
) -> bytes:
    """Returns one page as JSON, from (position, row) pairs.

    One row past the end of the page is read, to find out whether there is a next page.
    """
    encoded: list[bytes] = []
    size = 0
    last_position = None
    cursor = None
    for position, row in rows:
        if len(encoded) == limit or size > _MAX_PAGE_BYTES:
            cursor = cursor_at(route, last_position)
            break
        encoded.append(encode(row))
        size += len(encoded[-1])
        last_position = position
    return b'{"data":[%b],"next":%b}' % (b",".join(encoded), msgspec.json.encode(cursor))


def cursor_at(route: str, position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode({route: position})).decode().rstrip("=")
