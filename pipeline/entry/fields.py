"""Reads optional fields of a saved event or attempt as text. An absent or null field gives ""."""

from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from pipeline.entry.surrogates import replace_lone_surrogates

T = TypeVar("T")
_NULL = Raw(b"null")


class _Event(Struct, gc=False):
    topic: Raw = _NULL
    eligible_for_retry: Raw = _NULL
    data: Raw = Raw()


class _Attempt(Struct, gc=False):
    status: Raw = _NULL
    code: Raw = _NULL
    attempt_number: Raw = _NULL
    response_data: Raw = _NULL


class _Response(Struct, gc=False):
    body: Raw = _NULL


class _PlainEvent(Struct, gc=False):
    topic: str = ""
    eligible_for_retry: bool = False


class _PlainAttempt(Struct, gc=False):
    code: str = ""
    attempt_number: int = 1


_decode_plain_event = msgspec.json.Decoder(_PlainEvent).decode
_decode_plain_attempt = msgspec.json.Decoder(_PlainAttempt).decode


def summary_of(event: bytes, attempt: bytes) -> tuple[str, str, int, bool]:
    """Returns a valid entry's code, topic and attempt number, and whether it may be retried."""
    # This runs for every entry, and nearly all have the usual types, which decode much faster.
    try:
        of_event = _decode_plain_event(event)
        of_attempt = _decode_plain_attempt(attempt)
    except ValueError:
        pass
    else:
        code = of_attempt.code
        topic = of_event.topic
        if "\0" not in code and "\0" not in topic:
            return code, topic, of_attempt.attempt_number, of_event.eligible_for_retry
    number = int(float(attempt_number_of(attempt) or 1))
    return code_of(attempt), topic_of(event), number, eligibility_of(event) == "true"


def topic_of(event: bytes) -> str:
    return _as_text(_decode(event, _Event).topic)


def eligibility_of(event: bytes) -> str:
    return _as_text(_decode(event, _Event).eligible_for_retry)


def data_of(event: bytes) -> bytes:
    """Returns the event's data as JSON, or nothing if it has none."""
    return bytes(_decode(event, _Event).data)


def attempt_number_of(attempt: bytes) -> str:
    return _as_text(_decode(attempt, _Attempt).attempt_number)


def status_of(attempt: bytes) -> str:
    return _as_text(_decode(attempt, _Attempt).status)


def code_of(attempt: bytes) -> str:
    return _as_text(_decode(attempt, _Attempt).code)


def reply_of(attempt: bytes) -> str:
    """Returns `response_data.body`, or all of `response_data` if that has no body."""
    data = _decode(attempt, _Attempt).response_data
    body = _decode(bytes(data), _Response).body if bytes(data).startswith(b"{") else _NULL
    return _as_text(data if body == _NULL else body)


def _decode(text: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except ValueError:
        return msgspec.json.decode(replace_lone_surrogates(text), type=kind)


def _as_text(value: Raw) -> str:
    """Returns a JSON value as text. NUL becomes U+FFFD, to match what PostgreSQL gives."""
    token = bytes(value)
    if token.startswith(b'"'):
        return _decode(token, str).replace("\0", "\ufffd")
    return "" if value == _NULL else token.decode()
