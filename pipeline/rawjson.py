r"""Edits to JSON text that leave every other token as it was written.

A lone surrogate escape such as `\ud83d` is valid JSON, and is what a reply cut in the middle of an
emoji turns into. msgspec refuses it, so its backslash is swapped for a byte that UTF-8 never holds
while the text is taken apart.
"""

import re
from collections.abc import Sequence

import msgspec

REDACTED = b'"[redacted]"'

_MARK = b"\xff"
_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\(u[dD][89a-fA-F][0-9a-fA-F]{2})"
)
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])


def hide_lone_surrogates(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: _MARK + match[1] if match[1] else match[0], text)


def restore_lone_surrogates(text: bytes) -> bytes:
    return text.replace(_MARK, b"\\")


def redact(text: bytes, paths: Sequence[Sequence[str]]) -> bytes:
    """Replaces the value at each path. In an array, a number picks one item and a name all."""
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
        return REDACTED  # What cannot be searched may hold the secret.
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
