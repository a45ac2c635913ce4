"""Signs requests, by the scheme of Standard Webhooks 1.0 or by Outpost's."""

import base64
import hmac
import time
from collections.abc import Sequence
from hashlib import blake2b


def standard_key(secret: str) -> bytes | None:
    """Returns the key in a `whsec_` secret, or None if the secret does not have that form."""
    if not secret.startswith("whsec_"):
        return None
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return None


class Signer:
    def __init__(self, scheme: str, secrets: Sequence[str]) -> None:
        self._is_standard = scheme == "standard"
        self._keys = [(self._is_standard and standard_key(s)) or s.encode() for s in secrets]

    def headers(self, event_ids: Sequence[str], body: bytes) -> dict[str, str]:
        if self._is_standard:
            return _standard_headers(self._keys, event_ids, body, int(time.time()))
        return _outpost_headers(self._keys, body)


def _standard_headers(
    keys: Sequence[bytes], event_ids: Sequence[str], body: bytes, timestamp: int
) -> dict[str, str]:
    """Returns the Standard Webhooks headers.

    A batch's id is a hash of its events' ids, so the same batch has the same id on every try.
    """
    message_id = event_ids[0]
    if len(event_ids) > 1:
        message_id = f"batch_{blake2b(' '.join(event_ids).encode(), digest_size=16).hexdigest()}"
    signed = f"{message_id}.{timestamp}.".encode() + body
    digests = [base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys]
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{digest}" for digest in digests),
    }


def _outpost_headers(keys: Sequence[bytes], body: bytes) -> dict[str, str]:
    digests = [hmac.digest(key, body, "sha256").hex() for key in keys]
    return {"X-Outpost-Signature": f"v0={','.join(digests)}"}
