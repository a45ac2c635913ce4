"""What can still be said about a body that may be no valid entry."""

import json
import re
from typing import Any

import msgspec

from pipeline.entry import surrogates
from pipeline.entry.parsing import Entry, decode_parts, entry_key


class _Ids(msgspec.Struct):
    id: Any = None
    tenant_id: Any = None
    destination_id: Any = None


class _Named(msgspec.Struct):
    event: _Ids | None = None
    attempt: _Ids | None = None


class _Envelope(msgspec.Struct):
    data: msgspec.Raw
    tenant_id: str = ""


def identify(body: bytes) -> dict[str, str]:
    """Whichever of tenant_id, destination_id and attempt_id it has as text."""
    try:
        named = msgspec.json.decode(surrogates.hide_lone_surrogates(body), type=_Named)
    except (ValueError, RecursionError):
        return {}
    event = named.event or _Ids()
    attempt = named.attempt or _Ids()
    found = {
        "tenant_id": attempt.tenant_id or event.tenant_id or "",
        "destination_id": attempt.destination_id,
        "attempt_id": attempt.id,
    }
    return {name: value for name, value in found.items() if isinstance(value, str)}


def key_of(body: bytes) -> str | None:
    """Of the record that it has, if it was judged."""
    found = identify(body)
    has_ids = "tenant_id" in found and "attempt_id" in found
    return entry_key(found["tenant_id"], found["attempt_id"]) if has_ids else None


def identify_event(body: bytes) -> dict[str, str]:
    """The same, of an event, as far as `redact` has left them."""
    try:
        envelope = msgspec.json.decode(surrogates.hide_lone_surrogates(body), type=_Envelope)
    except (ValueError, RecursionError):
        return {}
    found = identify(bytes(envelope.data))  # It has the shape of an entry.
    return found if found.get("tenant_id") else found | {"tenant_id": envelope.tenant_id}


def owner_of(body: bytes) -> str | None:
    """Its tenant. None if it is so far from an entry that it may be anyone's."""
    found = identify(body)
    return found.get("tenant_id") or ("" if found.get("attempt_id") else None)


def is_of_tenant(body: bytes, tenant_id: str) -> bool:
    """A body without an owner counts if it names the tenant as an entry would, even in a string."""
    if (owner := owner_of(body)) is not None:
        return owner == tenant_id
    plain = [json.dumps(tenant_id, ensure_ascii=only) for only in (True, False)]
    forms = [*plain, *(json.dumps(name, ensure_ascii=False)[1:-1] for name in plain)]
    names = b"|".join(re.escape(name.encode()) for name in forms)
    return bool(re.search(rb'"tenant_id\\?"\s*:\s*(%b)' % names, body))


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
