import json

import pytest
from msgspec.structs import replace

from pipeline.entry.credentials import strip
from pipeline.entry.parsing import parse
from pipeline.errors import EntryError
from tests.support.entries import CREDENTIAL, make, to_bytes

SECRET = CREDENTIAL.encode()
ENTRY = make(1)
ENTRY["destination"] |= {"delivery_metadata": {"key": CREDENTIAL}, "unknown": CREDENTIAL}


@pytest.mark.parametrize("data", [b"1e999", b'"\\ud83d"', b'{"credentials": 1,\n"b": "\\u0000"}'])
def test_a_good_body_stays_the_same_entry(data):
    body = to_bytes(ENTRY).replace(b"null", data)
    stripped = strip(body)
    assert SECRET not in stripped and data in stripped
    assert replace(parse(stripped), size=0) == replace(parse(body), size=0)


def test_a_body_never_grows():
    body = b'{"event":{"id":"e"},"attempt":{}}'
    assert strip(body) == body


@pytest.mark.parametrize(
    "wrong",
    [
        ENTRY | {"attempt": {"id": 7}},
        ENTRY | {"destination": [ENTRY["destination"]]},
        ENTRY | {"destination": json.dumps(ENTRY["destination"])},
        {key: ENTRY[key] for key in ("event", "destination")},
        {key.title(): value for key, value in ENTRY.items()},
        {"entries": [ENTRY, ENTRY]},
        [ENTRY],
        json.dumps(ENTRY),
        {"Message": json.dumps(json.dumps(ENTRY)), "note": 'a "destination"'},
        ENTRY["destination"] | {"unknown": ENTRY["event"]},
    ],
)
def test_an_invalid_entry_loses_its_credentials_and_is_refused_for_the_same_reason(wrong):
    body = b" " + to_bytes(wrong)
    reasons = []
    for each in (body, strip(body)):
        with pytest.raises(EntryError) as refusal:
            parse(each)
        reasons.append(str(refusal.value))
    assert SECRET not in strip(body) and b"e-1" in strip(body) and reasons[0] == reasons[1]


@pytest.mark.parametrize("body", [to_bytes(ENTRY)[:-1], b"\xff[", b"[" * 100_000, b""])
def test_what_cannot_be_parsed_stays_whole(body):
    assert strip(body) == body
