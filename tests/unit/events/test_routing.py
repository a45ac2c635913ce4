import json

import pytest

from pipeline.entry.parsing import parse
from pipeline.events.routes import Route
from pipeline.events.routing import Router
from pipeline.flow.record import Progress, Record
from tests.support.entries import make, to_bytes


def route(sinks, record=None, deployment="", **fields):
    entry = parse(to_bytes(make("a", **fields)), "1500-0")
    return Router(sinks, deployment).events_for(entry, "key", record)


def test_the_envelope():
    entry = make("a", tenant='o"b\\é')
    (event,) = route([Route("s")], deployment="eu", tenant='o"b\\é')
    assert json.loads(event.body) == {
        "id": "key_1",
        "topic": "attempt.failed",
        "time": "1970-01-01T00:00:01.500Z",
        "tenant_id": 'o"b\\é',
        "deployment_id": "eu",
        "data": {
            "tenant_id": 'o"b\\é',
            "event": entry["event"],
            "attempt": entry["attempt"],
            "destination": {"id": "des", "tenant_id": 'o"b\\é', "type": "webhook"},
        },
    }


def test_an_event_is_the_same_with_or_without_a_record():
    assert route([Route("s")]) == route([Route("s")], Record(at=1500))


def test_alerts_carry_their_details():
    verdict = {"disabled_at": 2000, "level": {"threshold": 100, "max": 4, "current": 4}}
    _, streak_alert, disabled = route([Route("s")], Record(at=1, raised=verdict))
    assert streak_alert.body.endswith(
        b'"consecutive_failures":{"current":4,"max":4,"threshold":100}}}'
    )
    data = json.loads(disabled.body)["data"]
    assert (data["disabled_at"], data["reason"]) == (
        "1970-01-01T00:00:02.000Z",
        "consecutive_failure",
    )
    assert streak_alert.ref.event_count == 3


SINKS = [
    Route("else", fallback=True),
    Route("else-too", fallback=True, tenants=("z*",)),
    Route("eu-failures", tenants=("eu-*",), topics=("attempt.failed",)),
    Route("one", destinations=("d?",)),
]


@pytest.mark.parametrize(
    ("fields", "sinks"),
    [
        ({"tenant": "eu-1"}, ["eu-failures"]),
        ({"tenant": "eu-1", "to": "d1"}, ["eu-failures", "one"]),
        ({"tenant": "eu-1", "status": "success"}, ["else"]),
        ({"tenant": "EU-1"}, ["else"]),
        ({"tenant": "zed"}, ["else", "else-too"]),
    ],
)
def test_every_filter_must_match_and_fallbacks_take_the_rest(fields, sinks):
    assert [event.ref.sink for event in route(SINKS, **fields)] == sinks


def test_a_replay_sends_only_what_a_sink_has_yet_to_accept():
    history = {"done": Progress(), "half": Progress(owed=8)}
    record = Record(at=1, raised={"recovered": True}, sinks=history)
    refs = [event.ref for event in route([Route("done"), Route("half")], record)]
    assert [(ref.sink, ref.kind, ref.event_count) for ref in refs] == [("half", 8, 1)]


def test_redaction_touches_one_sinks_copy_and_its_weight_stays():
    sinks = [Route("hidden", redact=("data.event.data",)), Route("plain")]
    hidden, plain = route(sinks, data="x" * 5000)
    assert json.loads(hidden.body)["data"]["event"]["data"] == "[redacted]"
    assert json.loads(plain.body)["data"]["event"]["data"] == "x" * 5000
    assert hidden.size < 1000 and hidden.weight > 5000
