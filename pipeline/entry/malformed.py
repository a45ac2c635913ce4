"""What can still be said about a body that may be no valid entry."""

from typing import Any

import msgspec

from pipeline.entry import surrogates
from pipeline.entry.parsing import Entry, decode_parts


class _Ids(msgspec.Struct):
    id: Any = None
    tenant_id: Any = None
    destination_id: Any = None


class _Named(msgspec.Struct):
    event: _Ids | None = None
    attempt: _Ids | None = None


def identify(body: bytes) -> dict[str, str]:
    """Whichever of tenant_id, destination_id and attempt_id it has as text."""
    try:
        named = msgspec.json.decode(surrogates.hide_lone_surrogates(body), type=_Named)
    except (ValueError, RecursionError):
        return {}
    event, attempt = named.event or _Ids(), named.attempt or _Ids()
    found = {
        "tenant_id": attempt.tenant_id or event.tenant_id or "",
        "destination_id": attempt.destination_id,
        "attempt_id": attempt.id,
    }
    return {name: value for name, value in found.items() if isinstance(value, str)}


def without_credentials(body: bytes) -> bytes | None:
    """The body on one line, less all that may not leave the broker. None if it has not the shape of
    an entry, since credentials could then be anywhere in it."""
    try:
        body.decode()
        parts = decode_parts(surrogates.hide_lone_surrogates(body))
    except (ValueError, RecursionError):
        return None
    return surrogates.restore_lone_surrogates(msgspec.json.encode(parts)).translate(None, b"\r\n")


def as_body(entry: Entry) -> bytes:
    """A body that parses to the same entry, and holds no credentials."""
    parts = (entry.event, entry.attempt, entry.destination)
    return b'{"event":%b,"attempt":%b,"destination":%b}' % parts
