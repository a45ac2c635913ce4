"""Extracts what it can from a body that may not be a valid entry."""

import json
import re
from typing import Any

import msgspec

from pipeline.entry import surrogates
from pipeline.entry.parsing import Entry, decode_parts, entry_key

_TENANT_KEY = rb'"tenant_id\\?"\s*:\s*'


class _Ids(msgspec.Struct):
    id: Any = None
    tenant_id: Any = None
    destination_id: Any = None


class _EntryIds(msgspec.Struct):
    event: _Ids | None = None
    attempt: _Ids | None = None


class _Envelope(msgspec.Struct):
    data: msgspec.Raw
    tenant_id: str = ""


def identify(body: bytes) -> dict[str, str]:
    """Returns whichever of tenant_id, destination_id and attempt_id the body has as strings."""
    try:
        ids = msgspec.json.decode(surrogates.hide_lone_surrogates(body), type=_EntryIds)
    except (ValueError, RecursionError):
        return {}
    event = ids.event or _Ids()
    attempt = ids.attempt or _Ids()
    found = {
        "tenant_id": attempt.tenant_id or event.tenant_id or "",
        "destination_id": attempt.destination_id,
        "attempt_id": attempt.id,
    }
    return {name: value for name, value in found.items() if isinstance(value, str)}


def key_of(body: bytes) -> str | None:
    """Returns the key that the entry's record would have, or None if the body lacks the ids."""
    found = identify(body)
    has_ids = "tenant_id" in found and "attempt_id" in found
    return entry_key(found["tenant_id"], found["attempt_id"]) if has_ids else None


def identify_event(body: bytes) -> dict[str, str]:
    """Works like `identify`, but on an event. `redact` may have replaced some of the ids."""
    try:
        envelope = msgspec.json.decode(surrogates.hide_lone_surrogates(body), type=_Envelope)
    except (ValueError, RecursionError):
        return {}
    found = identify(bytes(envelope.data))  # An event's `data` is shaped like an entry.
    return found if found.get("tenant_id") else found | {"tenant_id": envelope.tenant_id}


def owner_of(body: bytes) -> str | None:
    """Returns the body's tenant, or "" for an entry that has no tenant.

    Returns None if the body is so unlike an entry that it could belong to any tenant.
    """
    found = identify(body)
    return found.get("tenant_id") or ("" if found.get("attempt_id") else None)


def is_of_tenant(body: bytes, tenant_id: str) -> bool:
    """Returns whether a body belongs to the tenant.

    If `owner_of` cannot tell, the body must have `"tenant_id": "<id>"`, and no other tenant's id.
    The escaped form counts too, since a sender may have put the whole entry into a JSON string.
    """
    if (owner := owner_of(body)) is not None:
        return owner == tenant_id
    plain = [json.dumps(tenant_id, ensure_ascii=ascii_only) for ascii_only in (True, False)]
    forms = [*plain, *(json.dumps(name, ensure_ascii=False)[1:-1] for name in plain)]
    names = b"|".join(re.escape(name.encode()) for name in forms)
    names_tenant = re.search(rb"%b(%b)" % (_TENANT_KEY, names), body)
    names_another = re.search(rb'%b(?!%b)\\?"(?!\\?")[^"]*"' % (_TENANT_KEY, names), body)
    return bool(names_tenant and not names_another)


def without_credentials(body: bytes) -> bytes | None:
    """Returns the body on one line, with only the fields that may leave the broker.

    Returns None if the body is not shaped like an entry, since credentials could then be anywhere.
    """
    try:
        body.decode()
        parts = decode_parts(surrogates.hide_lone_surrogates(body))
    except (ValueError, RecursionError):
        return None
    return surrogates.restore_lone_surrogates(msgspec.json.encode(parts)).translate(None, b"\r\n")


def as_body(entry: Entry) -> bytes:
    """Returns a body that parses to the same entry, and holds no credentials."""
    parts = (entry.event, entry.attempt, entry.destination)
    return b'{"event":%b,"attempt":%b,"destination":%b}' % parts
