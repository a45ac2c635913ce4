"""Replaces values in an event, and leaves every other token as it was written."""

from collections.abc import Sequence

import msgspec

from pipeline.entry.surrogates import hide_lone_surrogates, restore_lone_surrogates

REDACTED = b'"[redacted]"'

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


def redact(text: bytes, paths: Sequence[Sequence[str]]) -> bytes:
    """Replaces the value at each path with "[redacted]".

    In an array, a number picks one item, and a name applies to every item. So `a.0.b` redacts `b`
    in the first item of `a`, and `a.b` redacts it in all of them.
    """
    text = hide_lone_surrogates(text)
    for path in paths:
        text = _redact(text, path)
    return restore_lone_surrogates(text)


def _redact(value: bytes, path: Sequence[str]) -> bytes:
    if not path:
        return REDACTED
    try:
        if value.startswith(b"{"):
            return _redact_object(value, path)
        if value.startswith(b"["):
            return _redact_array(value, path)
    except (ValueError, RecursionError):
        return REDACTED  # A value that cannot be parsed may hold the secret, so all of it goes.
    return value


def _redact_object(value: bytes, path: Sequence[str]) -> bytes:
    members = _OBJECT.decode(value)
    if path[0] not in members:
        return value
    members[path[0]] = msgspec.Raw(_redact(bytes(members[path[0]]), path[1:]))
    return msgspec.json.encode(members)


def _redact_array(value: bytes, path: Sequence[str]) -> bytes:
    items = [bytes(item) for item in _ARRAY.decode(value)]
    if not path[0].isdecimal():
        items = [_redact(item, path) for item in items]
    elif (index := int(path[0])) < len(items):
        items[index] = _redact(items[index], path[1:])
    return b"[%b]" % b",".join(items)
