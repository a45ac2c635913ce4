"""SQS carries only some text. Other bodies go in base64, marked as Outpost's client marks them."""

import base64
import contextlib
import re
from typing import Any

ENCODED = "base64encoded"  # the attribute of such a message
_ALLOWED = re.compile("[\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]*")


def body_of(message: dict[str, Any]) -> bytes:
    text: str = message["Body"]
    if ENCODED in message.get("MessageAttributes", ()):
        with contextlib.suppress(ValueError):
            return base64.b64decode(text, validate=True)
    return text.encode(errors="backslashreplace")


def for_sending(body: bytes) -> dict[str, object]:
    with contextlib.suppress(UnicodeDecodeError):
        if _ALLOWED.fullmatch(text := body.decode()):
            return {"MessageBody": text}
    mark = {ENCODED: {"DataType": "String", "StringValue": "true"}}
    return {"MessageBody": base64.b64encode(body).decode(), "MessageAttributes": mark}


def most_bytes(body: bytes) -> int:
    """The most that it counts toward a call's limit, if it has to be encoded and marked."""
    return len(body) * 4 // 3 + 32
