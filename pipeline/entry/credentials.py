"""Drops a destination's credentials from a body, valid or not, before logmq writes it to Redis."""

import re

import msgspec
from msgspec import Raw

from pipeline.entry import surrogates
from pipeline.entry.parsing import DESTINATION_FIELDS, decode_parts

_AS_THEY_CAME = ("event", "attempt")
_SECRETS = ("credentials", "delivery_metadata")
_MAY_HOLD_SECRETS = re.compile(rb'"(destination|credentials|delivery_metadata)"', re.IGNORECASE)
# Searching a body of another shape costs Python's time for each member, so it has limits.
_DEEPEST = 8
_LARGEST = 16 * 2**20

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_encode = msgspec.json.Encoder().encode


def strip(body: bytes) -> bytes:
    """A good body parses to the same entry afterwards. One that is not JSON stays whole."""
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
        return text if len(text) > _LARGEST else _search(text.strip(), _DEEPEST)


def _search(value: bytes, depth: int) -> bytes:
    """For an entry that lacks a part, or that its sender has wrapped in something."""
    if not (depth and value.startswith((b"[", b"{")) and _MAY_HOLD_SECRETS.search(value)):
        return value
    if value.startswith(b"["):
        return b"[%b]" % b",".join(_search(bytes(item), depth - 1) for item in _decode_array(value))
    kept = {}
    for name, member in _decode_object(value).items():
        if name.lower() == "destination":
            kept[name] = Raw(_destination(bytes(member)))
        elif name.lower() not in _SECRETS:
            kept[name] = member if name in _AS_THEY_CAME else Raw(_search(bytes(member), depth - 1))
    return _encode(kept)


def _destination(value: bytes) -> bytes:
    """One of a wrong type keeps that type, so that the entry is still refused for it."""
    if value.startswith(b"{"):
        return _encode({k: v for k, v in _decode_object(value).items() if k in DESTINATION_FIELDS})
    return {b"[": b"[]", b'"': b'""'}.get(value[:1], value)
