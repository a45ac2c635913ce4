"""Encodes and decodes message bodies.

SQS allows only some characters. Any other body is sent in base64, with the message attribute that
Outpost's client uses for that.
"""

import base64
import contextlib
import re
from typing import Any

BASE64_ATTRIBUTE = "base64encoded"
_ALLOWED = re.compile("[\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]*")


def body_of(message: dict[str, Any]) -> bytes:
    text: str = message["Body"]
    if BASE64_ATTRIBUTE in message.get("MessageAttributes", ()):
        with contextlib.suppress(ValueError):
            return base64.b64decode(text, validate=True)
    return text.encode(errors="backslashreplace")


def for_sending(body: bytes) -> dict[str, object]:
    with contextlib.suppress(UnicodeDecodeError):
        text = body.decode()
        if _ALLOWED.fullmatch(text):
            return {"MessageBody": text}
    attributes = {BASE64_ATTRIBUTE: {"DataType": "String", "StringValue": "true"}}
    return {"MessageBody": base64.b64encode(body).decode(), "MessageAttributes": attributes}


def max_encoded_bytes(body: bytes) -> int:
    """Returns the most that a body can count toward a call's size limit, once it is encoded."""
    return len(body) * 4 // 3 + 32
