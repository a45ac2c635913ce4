"""Translates ClickHouse's failures into logmq's kinds of error."""

import re

from clickhouse_driver.errors import ServerException, TypeMismatchError

from pipeline.common.text import clipped
from pipeline.errors import EntryError, LogmqError, NeedsPersonError, OutageError, first_line

TIMEOUT_EXCEEDED = 159
TOO_MANY_ROWS_OR_BYTES = 396

# With these codes a constraint, a view or a column's expression has failed on a value.
_ABOUT_A_ROW = {6, 26, 27, 36, 38, 41, 69, 70, 72, 117, 131, 153, 321, 349, 395, 407, 441, 469}
_LOGIN = "correct the user and password in store.url"
_TABLES = "undo the change to its tables"
_DISK = "free some of its disk"
_PROFILE = "in the user's profile, set readonly to 0, or to 2 if it only reads, and lift any limits"
_REMEDIES = {
    16: _TABLES,
    47: _TABLES,
    60: _TABLES,
    81: "create that database, or correct store.url",
    164: _PROFILE,
    192: _LOGIN,
    193: _LOGIN,
    194: _LOGIN,
    195: "let the user in store.url connect from this host",
    241: "give it more memory, or lower batch.size",
    243: _DISK,
    252: "see why its merges are behind in system.merges, and raise batch.size or batch.timeout",
    452: _PROFILE,
    497: "grant that to the user in store.url",
    516: _LOGIN,
}
# What follows these may quote the query, or a tenant's payload.
_QUOTATION = re.compile(r"\.? (Column values|Expression|In scope|while executing)\b.*")
_MAX_MESSAGE_BYTES = 300


def classify(error: Exception, name: str, *, saves_rows: bool = False) -> LogmqError:
    if isinstance(error, ServerException):
        return _of_the_server(error, name, saves_rows=saves_rows)
    if isinstance(error, UnicodeEncodeError) and saves_rows:
        return EntryError("a text holds a lone surrogate")
    if isinstance(error, TypeMismatchError):
        # Its message may quote a value.
        return NeedsPersonError(f"{name}: a column has another type than logmq writes", _TABLES)
    message = str(getattr(error, "message", "") or first_line(error))
    if "certificate verify failed" in message:
        remedy = "name its authority's file in store.ca_file, or use the name in its certificate"
        return NeedsPersonError(f"{name}: {message}", remedy)
    if "WRONG_VERSION_NUMBER" in message:
        return NeedsPersonError(f"{name} does not speak TLS", "name its TLS port, usually 9440")
    if isinstance(error, TimeoutError):
        return OutageError(f"{name} does not answer")
    return OutageError(f"{name}: {message}")


def _of_the_server(error: ServerException, name: str, *, saves_rows: bool) -> LogmqError:
    text = re.sub(r"DB::\w+[.:] ", "", error.message).strip().partition("\n")[0]
    text = _QUOTATION.sub("", text.partition(". Stack trace")[0]).rstrip(".: ")
    message = clipped(text, _MAX_MESSAGE_BYTES)
    if saves_rows and error.code in _ABOUT_A_ROW:
        return EntryError(message)
    is_disk_full = re.search(r"No space left|Disk quota exceeded|File too large", error.message)
    if remedy := _DISK if is_disk_full else _REMEDIES.get(error.code):
        return NeedsPersonError(f"{name}: {message}", remedy)
    return OutageError(f"{name}: {message}")
