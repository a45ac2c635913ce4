"""Pages of an answer, and the cursors that lead from one to the next."""

import base64
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pipeline.questions.parameters import Parameter

USUAL_ROWS = 100
MOST_ROWS = 1000
_MOST_BYTES = 8 * 2**20

_Int64 = Annotated[int, Meta(ge=-(2**62), le=2**62)]
# By route, where a page ended: a place in the store or the history, or a rank and its snapshot.
_POSITIONS: dict[str, Any] = {
    "attempts": tuple[_Int64, _Int64 | str],
    "alerts": Annotated[str, Meta(pattern=r"\A[0-9]{1,19}-[0-9]{1,19}\Z")],
    "stats": tuple[Annotated[int, Meta(ge=0, le=2**62)], str],
}
_POSITIONS["destinations"] = _POSITIONS["stats"]
BAD_CURSOR = "expected the `next` of an earlier page from this route"


def _read_limit(value: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", value) and 1 <= int(value) <= MOST_ROWS):
        raise ValueError(f"expected a whole number from 1 to {MOST_ROWS}")
    return int(value)


def page_parameters(route: str) -> tuple[Parameter, Parameter]:
    def read_cursor(value: str) -> Any:
        try:
            text = base64.b64decode(value + "=" * (-len(value) % 4), b"-_", validate=True)
            (position,) = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).values()
            position = msgspec.json.decode(position, type=_POSITIONS[route])
            if _cursor(route, position) == value:
                return position
        except (ValueError, RecursionError):
            pass
        raise ValueError(BAD_CURSOR)

    limit = {"type": "integer", "minimum": 1, "maximum": MOST_ROWS, "default": USUAL_ROWS}
    return (
        Parameter(
            "limit", _read_limit, "N", "At most this many. Large rows end a page early.", limit
        ),
        Parameter("cursor", read_cursor, "CURSOR", "The `next` of the page before."),
    )


def page(
    route: str,
    rows: Iterable[tuple[object, Any]],
    limit: int,
    encode: Callable[[Any], bytes] = msgspec.json.encode,
) -> bytes:
    """Each row comes with its position. One more than the limit is read, to see if it ends here."""
    taken: list[bytes] = []
    size = 0
    last = None
    cursor = None
    for position, row in rows:
        if len(taken) == limit or size > _MOST_BYTES:
            cursor = _cursor(route, last)
            break
        taken.append(encode(row))
        size = size + len(taken[-1])
        last = position
    return b'{"data":[%b],"next":%b}' % (b",".join(taken), msgspec.json.encode(cursor))


def _cursor(route: str, position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode({route: position})).decode().rstrip("=")
