import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.entry.parsing import check, entry_key, parse
from pipeline.errors import EntryError
from tests.support.entries import CREDENTIAL, make, to_bytes

MINIMAL = b'{"event":{"id":"e"},"attempt":{"id":"a","destination_id":"d","status":"FaiLed"}}'


def test_absent_and_null_fields_get_their_defaults():
    nulls = json.loads(MINIMAL) | {"destination": None}
    nulls["attempt"] |= dict.fromkeys(["tenant_id", "attempt_number", "time"])
    nulls["event"] |= dict.fromkeys(["tenant_id", "eligible_for_retry"])
    for body in (MINIMAL, to_bytes(nulls)):
        entry = parse(body, "7000-0", 7000)
        assert (entry.tenant_id, entry.attempt_number, entry.eligible_for_retry) == ("", 1, False)
        assert entry.failed and entry.time_us // 1000 == 7000
        assert json.loads(entry.destination) == {"id": "d", "tenant_id": ""}


def test_the_tenant_defaults_to_that_of_the_event():
    entry = make("a", tenant=None)
    entry["event"]["tenant_id"] = "from-event"
    assert parse(to_bytes(entry)).tenant_id == "from-event"


@pytest.mark.parametrize(
    "payload",
    [
        rb'{"b":123456789012345678901234567890,"a":1E400,"a":-0.0}',
        rb'"\u0000 \u00e9 \/"',
        rb'"cut in an emoji \ud83d"',
        rb'["\udc00", "\\ud83d", "\ud83d\ude00", {"\ud800": 1}]',
        "«Ünïcode» \u2028".encode(),
    ],
)
def test_payloads_keep_their_bytes(payload):
    payload = payload if payload[:1] in b'{["' else b'"%b"' % payload
    event = b'{"id":"e","data":%b}' % payload
    assert parse(MINIMAL.replace(b'{"id":"e"}', event)).event == event


def test_an_indented_entry_becomes_one_line():
    entry = make("a", data={"text": "two\nlines"})
    parsed = parse(json.dumps(entry, indent=2).replace("\n", "\r\n").encode())
    assert not set(b"\r\n") & set(parsed.event + parsed.attempt + parsed.destination)
    assert json.loads(parsed.event) == entry["event"]


def test_only_listed_destination_fields_survive():
    entry = make("a")
    entry["destination"] |= {"metadata": {"key": CREDENTIAL}, "disabled_at": None, "topics": ["*"]}
    assert json.loads(parse(to_bytes(entry)).destination) == {
        "id": "des",
        "tenant_id": "acme",
        "type": "webhook",
        "topics": ["*"],
        "disabled_at": None,
    }


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not JSON"),
        (MINIMAL + b"x", "not JSON"),
        (b"[]", "entry: expected `object`"),
        (b'{"event":{"id":"e"}}', "`attempt`"),
        (MINIMAL.replace(b'"e"', b'"\xe9"'), "not UTF-8"),
        (MINIMAL.replace(b'"e"', b"7"), "event.id: expected `str`"),
        (MINIMAL.replace(b'"e"', b'""'), "event.id: is empty"),
        (MINIMAL.replace(b'"e"', rb'"\ud83d"'), "event: an id"),
        (make("a", CREDENTIAL), "attempt.status"),
        (make("a\tb", event="e"), "attempt.id: holds a control character"),
        (make("a", to="é" * 129), "attempt.destination_id: is longer than 256 bytes"),
        (make("a", tenant="\x85"), "attempt.tenant_id"),
        (make("a", attempt_number="two"), "attempt.attempt_number"),
        (make("a", attempt_number=1.5), "attempt.attempt_number"),
        (make("a", attempt_number=-1), "attempt.attempt_number"),
        (make("a", attempt_number=True), "attempt.attempt_number"),
        (make("a", attempt_number=2**70), "attempt.attempt_number"),
        (make("a", time="2026-03-01T09:00:00"), "attempt.time"),
        (make("a", time="2026-02-30T09:00:00Z"), "attempt.time"),
        (make("a") | {"destination": CREDENTIAL}, "destination: expected `object"),
        (make("a", data="x" * 200_000), "broker.max_entry_bytes (150000)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_entry_names_its_fault_and_no_value(body, reason):
    with pytest.raises(EntryError) as caught:
        check(to_bytes(body), 150_000)
    assert reason in str(caught.value) and CREDENTIAL not in str(caught.value)


@given(st.integers(0, len(MINIMAL)), st.binary(max_size=6), st.integers(0, 5))
def test_damage_is_refused_or_still_json(offset, junk, cut):
    try:
        entry = parse(MINIMAL[:offset] + junk + MINIMAL[offset + cut :])
    except EntryError:
        return
    assert json.loads(entry.attempt)["id"] == entry.attempt_id


def test_a_future_time_is_saved_but_ordered_by_the_brokers_clock():
    entry = parse(to_bytes(make("a", time="9999-01-01T00:00:00Z")), "5-0", 5)
    assert entry.order_ns == 5_999_999 and entry.time_us > 10**17


def test_ids_cannot_run_together():
    assert entry_key("a:b", "c") != entry_key("a", "b:c") != entry_key("", "a:b:c")


@pytest.mark.parametrize("number", [12, 12.0, "12", "12.0"])
def test_a_number_as_other_languages_print_it(number):
    found = parse(to_bytes(make("a", attempt_number=number))).attempt_number
    assert (type(found), found) == (int, 12)


def test_an_uncertain_attempt_is_judged_as_failed():
    assert parse(to_bytes(make("a", "Uncertain"))).failed


def test_nesting_has_a_limit():
    with pytest.raises(EntryError, match="nested too deep"):
        parse(b'{"event":' + b"[" * 3_000_000)
