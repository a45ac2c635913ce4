import json

import pytest

from tests.support.service import http
from tests.support.sink import Answer

MAIL = {"type": "email", "url": "smtp://mail.example", "from": "a@x.example", "to": ["b@x.example"]}
PAGER = {"format": "pagerduty", "routing_key": "k"}


def test_a_made_up_alert_goes_straight_to_the_sink(new_sink, new_service):
    sink = new_sink(Answer(404, body=b"no_service\x1b[2J"))
    chat = http(sink, "chat", format="slack", tenants=["nobody"], buffer="disk")
    service = new_service(chat, redis={})
    assert "HTTP 404: no_service\\x1b[2J" in service.command("sinks", "test", "chat", code=1)
    assert "the settings have chat" in service.command("sinks", "test", "typo", code=1)
    sink.answer = 200
    assert service.json("sinks", "test", "chat")[0]["reply"] == "HTTP 200"
    assert "logmq-test" in json.loads(sink.taken[0].body)["text"]
    assert not (service.folder / "state").exists()


def test_a_made_up_incident_can_be_closed(new_sink, new_service):
    sink = new_sink(202)
    service = new_service(http(sink, **PAGER), redis={})
    service.command("sinks", "test", "ops")
    service.command("sinks", "test", "ops", "--recovered")
    opened, closed = (json.loads(post.body) for post in sink.taken)
    assert (closed["event_action"], closed["dedup_key"]) == ("resolve", opened["dedup_key"])


def test_sinks_for_people_have_defaults_of_their_own(new_service):
    service = new_service({"name": "a"} | MAIL, {"name": "b"} | PAGER, redis={})
    mail, pager = service.json("check")[0]["settings"]["sinks"]
    assert mail["topics"] == pager["topics"] == ["alert.destination.*"]
    assert mail["ordered"] and pager["ordered"] and pager["routing_key"] == "***"
    assert pager["url"] == "https://events.pagerduty.com/***"


@pytest.mark.parametrize(
    ("sink", "named"),
    [
        (MAIL | {"url": "smtp://me:hunter2@mail.example/path"}, "url"),
        (MAIL | {"url": "smtp://me@mail.example"}, "url"),
        (MAIL | {"from": "a@x.example\nBcc: c@x.example"}, "from"),
        (MAIL | {"to": []}, "to"),
        (MAIL | {"to": ["b@x.example, c@x.example"]}, "to[0]"),
        (MAIL | {"format": "slack"}, "format"),
        (PAGER | {"routing_key": ""}, "routing_key"),
        (PAGER | {"topics": ["attempt.*"]}, "topics"),
        (PAGER | {"batch_lines": 2}, "batch_lines"),
        (PAGER | {"format": "slack", "url": "https://x.example"}, "routing_key"),
        (PAGER | {"format": "teams"}, "format"),
        (PAGER | {"rate_limit": -1}, "rate_limit"),
        (PAGER | {"from": "a@x.example"}, "from"),
    ],
)
def test_a_bad_setting_is_named(new_service, sink, named):
    said = new_service({"name": "s"} | sink, redis={}).command("check", code=78)
    assert f"sinks[0].{named}: " in said and "hunter2" not in said
