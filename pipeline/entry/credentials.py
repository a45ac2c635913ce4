"""Drops a destination's credentials from a body, valid or not, before logmq writes it to Redis."""

import re

import msgspec
from msgspec import Raw

from pipeline.entry import surrogates
from pipeline.entry.parsing import DESTINATION_FIELDS, decode_parts

_UNTOUCHED_PARTS = ("event", "attempt")
_SECRET_FIELDS = ("credentials", "delivery_metadata")
_MAY_HOLD_SECRETS = re.compile(rb'"(destination|credentials|delivery_metadata)\\*"', re.IGNORECASE)
# A body that is not shaped like an entry is searched member by member in Python. That is slow, so
# the search has limits.
_MAX_SEARCH_DEPTH = 8
_MAX_SEARCH_BYTES = 16 * 2**20

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_string = msgspec.json.Decoder(str).decode
_encode = msgspec.json.Encoder().encode


def strip(body: bytes) -> bytes:
    """Returns the body without credentials.

    A valid body still parses to the same entry. A body that is not JSON is returned unchanged.
    """
    try:
        return _encode(decode_parts(body))
    except (ValueError, RecursionError):
        pass
    try:
        body.decode()
        return surrogates.restore_lone_surrogates(_strip(surrogates.hide_lone_surrogates(body)))
    except (ValueError, RecursionError):
        return body


def _strip(text: bytes) -> bytes:
    try:
        return _encode(decode_parts(text))
    except msgspec.ValidationError:
        return (
            text
            if len(text) > _MAX_SEARCH_BYTES
            else _strip_nested(text.strip(), _MAX_SEARCH_DEPTH)
        )


def _strip_nested(value: bytes, depth: int) -> bytes:
    """Removes credentials from any JSON value, down to `depth` levels.

    This handles an entry that lacks a part, or that its sender has wrapped in an array, an object
    or a string.
    """
    if not (depth and value.startswith((b"[", b"{", b'"')) and _MAY_HOLD_SECRETS.search(value)):
        return value
    if value.startswith(b'"'):
        return _strip_string(value, depth - 1)
    if value.startswith(b"["):
        return b"[%b]" % b",".join(
            _strip_nested(bytes(item), depth - 1) for item in _decode_array(value)
        )
    kept = {}
    for name, member in _decode_object(value).items():
        if name.lower() == "destination":
            kept[name] = Raw(_strip_destination(bytes(member)))
        elif name.lower() not in _SECRET_FIELDS:
            kept[name] = (
                member if name in _UNTOUCHED_PARTS else Raw(_strip_nested(bytes(member), depth - 1))
            )
    return _encode(kept)


def _strip_string(value: bytes, depth: int) -> bytes:
    """A sender that encodes an entry twice makes a string of it."""
    try:
        inner = bytes(msgspec.json.decode(_decode_string(value), type=Raw))
    except ValueError:
        return value
    return _encode(_strip_nested(inner, depth).decode())


def _strip_destination(value: bytes) -> bytes:
    """Keeps only the fields of a destination that are safe to store.

    An array or a string is emptied but keeps its type, so the entry is refused for the same reason.
    """
    if value.startswith(b"{"):
        return _encode({k: v for k, v in _decode_object(value).items() if k in DESTINATION_FIELDS})
    return {b"[": b"[]", b'"': b'""'}.get(value[:1], value)
