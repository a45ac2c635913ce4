"""Messages for people, as each service gets them."""

import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.alerts.verdict import KINDS
from pipeline.common import hints
from pipeline.events.digest import Digest
from pipeline.events.messages import Message
from pipeline.events.redaction import redact
from pipeline.sinks.http import formats
from tests.support.alerts import DISABLED, RECOVERED, THRESHOLD, WIDESPREAD, alert

FACTS = (
    THRESHOLD | DISABLED | RECOVERED | {"exhausted": True, "failing": {"since": 0, "ms": 3 * 10**8}}
)
FACTS |= {"rate": {"failed": 7, "attempts": 21, "ms": 600_000}}
FACTS |= dict.fromkeys(("widespread_began", "widespread_ended"), WIDESPREAD)
MARKUP = ["`", "<!here>", "@everyone", "https://x.example", "[a](b)", "&lt;", "\\", "\n", "*", "😀"]
HOSTILE = st.lists(st.sampled_from([*MARKUP, "\ud83d", "\u202e", "w" * 900]), min_size=1).map(
    "".join
)


def message(event):
    return Message(event.id, event.body)


def test_it_says_what_happened_where_and_what_to_do():
    said = message(alert(DISABLED, tenant="big shop", to="-des"))
    assert said.title() == "Destination -des of tenant big shop was disabled, since it kept failing"
    facts = said.facts()
    assert (facts["Host"], facts["Last reply"], facts["Deployment"]) == (
        "shop.example",
        "503",
        "eu-1",
    )
    assert [shlex.split(command)[1:] for command in said.commands().values()] == [
        ["logs", "--tenant=big shop", "--destination=-des"],
        ["destinations", "enable", "--", "big shop", "-des"],
    ]
    assert not any(secret in str(said.lines()) for secret in ("pw", "path"))


@pytest.mark.parametrize(
    ("folder", "count"), [("/srv/it's here", 2), ("/" + "d" * 320, 2), ("/d" * 300, 0), ("/a`b", 0)]
)
def test_a_suggested_command_is_shown_whole_or_left_out(request, folder, count):
    request.addfinalizer(lambda: hints.set_up([], needs_sudo=False))
    hints.set_up([f"--state-dir={folder}"], needs_sudo=True)
    event = alert(DISABLED, tenant="t" * 60, to="d" * 60, code="c" * 99, url="http://" + "h" * 200)
    commands = [shlex.split(text) for text in message(event).commands().values()]
    assert len(commands) == count and len(json.loads(formats.discord([event]))["content"]) <= 2000
    assert all(words[0] == "sudo" and f"--state-dir={folder}" in words for words in commands)


@pytest.fixture
def console():
    hints.set_console_url("https://logs.example/")
    yield "https://logs.example"
    hints.set_console_url("")


def test_each_service_gets_a_link_to_the_console(console):
    event = alert(DISABLED, tenant="a|b> (c)", to="d&e.")
    link = f"{console}/destination?tenant=a%7Cb%3E%20%28c%29&destination=d%26e%2E"
    assert f"\n<{link.replace('&', '&amp;')}|" in json.loads(formats.slack([event]))["text"]
    assert json.loads(formats.discord([event]))["content"].endswith(f"](<{link}>)")
    assert json.loads(formats.pagerduty("key", [event]))["links"][0]["href"] == link
    assert message(alert({"widespread_began": WIDESPREAD})).link() == f"{console}/"
    assert Digest([event, event]).link().startswith(f"{console}/alerts?since=1970")


def test_a_link_is_left_out_if_it_would_not_fit_or_would_undo_a_redaction(console):
    event = alert(DISABLED)
    assert Message(event.id, redact(event.body, [["tenant_id"]])).link() == ""
    for length in range(40, 260, 20):
        event = alert(DISABLED, tenant="é" * length, to="d" * length, code="c" * 99)
        assert len(json.loads(formats.discord([event]))["content"].encode()) <= 2000


def test_each_topic_has_words_of_its_own():
    events = [alert({kind.name: FACTS[kind.name]}) for kind in KINDS]
    events += [alert({}, status=status) for status in ("success", "failed")]
    assert len({message(event).title() for event in events}) == len(events)
    assert "failed 5 times in a row; the limit is 10" in message(events[2]).title()


@pytest.mark.parametrize("path", ["tenant_id", "data", "data.destination", "topic"])
def test_redaction_holds_and_an_incident_is_still_closed(path):
    opened, closed, other = (
        json.loads(formats.pagerduty("key", [alert(verdict, redact=(path,), to=to)]))
        for verdict, to in ((THRESHOLD, "a"), (RECOVERED, "a"), (THRESHOLD, "b"))
    )
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"] != other["dedup_key"]
    assert ("shop.example" in str(opened)) != path.startswith("data")
    assert ("acme" in str(opened)) != (path == "tenant_id")


@pytest.mark.parametrize(("code", "shown"), [(503, "503"), (None, None), ({"a": 1}, None)])
def test_odd_fields_are_left_out(code, shown):
    facts = message(alert(code=code, url="http://[")).facts()
    assert facts.get("Last reply") == shown and facts["Type"] == "webhook"


@given(HOSTILE, HOSTILE, HOSTILE, st.sampled_from([THRESHOLD, DISABLED]))
def test_a_tenants_text_stays_text_and_fits(tenant, to, code, verdict):
    # A valid id never holds a lone surrogate.
    tenant, to = (id_.replace("\ud83d", "?") for id_ in (tenant, to))
    event = alert(verdict, tenant=tenant, to=to, code=code, url=f"https://{code}/")
    slack = json.loads(formats.slack([event]))
    discord = json.loads(formats.discord([event]))
    assert len(discord["content"].encode("utf-16-le")) <= 4000 and len(slack["text"]) < 40_000
    assert discord["allowed_mentions"] == {"parse": []} and slack["parse"] == "none"
    assert not {"<", ">"} & set(slack["text"])
    for text in (slack["text"], discord["content"]):
        own_words = re.sub("`[^`\n]+`", "", text)
        assert re.fullmatch(r"[\w ,;:*\n]+", own_words) and "www" not in own_words
        assert "://" not in text and text.replace("\n", "").isprintable()
    payload = json.loads(formats.pagerduty("key", [event]))["payload"]
    assert len(payload["summary"].encode()) <= 1024 and payload["source"]


@pytest.mark.parametrize(
    ("query", "asked"), [("", "wait=true"), ("?thread_id=7&wait=false", "thread_id=7&wait=true")]
)
def test_discord_is_asked_to_confirm(query, asked):
    assert formats.with_wait(f"https://d.example/h{query}") == f"https://d.example/h?{asked}"


@given(HOSTILE)
def test_a_digest_of_hostile_alerts_fits_and_pings_no_one(text):
    text = text.replace("\ud83d", "?")
    verdicts = [THRESHOLD, DISABLED, RECOVERED]
    batch = [alert(verdicts[n % 3], tenant=text, to=f"{n}{text}") for n in range(9)]
    content = json.loads(formats.discord(batch))["content"]
    assert (
        len(content.encode()) <= 2000
        and "3 consecutive_failure, 3 disabled, 3 recovered" in content
    )
    outside_code = re.sub(r"`[^`]*`", "", json.loads(formats.slack(batch))["text"])
    assert not {*outside_code} & {*"`<@[\\"}


def test_one_tenants_storm_leaves_room_in_a_digest_for_another_tenant():
    storm = [alert(tenant="storm", to=f"s{n}") for n in range(300)]
    named = Digest([*storm, alert(DISABLED, tenant="shop", to="real")]).lines()[1:7]
    assert [line.split()[1] for line in named] == ["s0", "real", "s1", "s2", "s3", "296"]


@pytest.mark.parametrize(("failing", "has_timed_out"), [(19, False), (40, True)])
def test_a_widespread_failure_that_ran_out_of_time_is_not_called_over(failing, has_timed_out):
    said = message(alert({"widespread_ended": WIDESPREAD | {"failing": failing}}))
    assert ("has ended" not in said.title()) == has_timed_out
    assert ("silence add --all" in str(said.lines())) == has_timed_out
