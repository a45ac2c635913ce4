"""A pager's incidents stay true through dead letters. `trace` and the log tell what happened."""

import json

import pytest

from tests.support.entries import make
from tests.support.service import http
from tests.support.waiting import eventually


def actions(pager):
    return [json.loads(post.body)["event_action"] for post in pager.taken]


@pytest.mark.parametrize("buffer", ["memory", "disk"])
@pytest.mark.parametrize(
    ("statuses", "refused", "sent"),
    [
        ("fs", [0], ["resolve"]),
        ("fs", [0, 1], ["resolve"]),
        ("fsf", [1], ["trigger", "trigger"]),
        ("f", [0], ["trigger"]),
    ],
)
def test_a_replay_leaves_the_incident_as_the_destination_is(
    redis, new_sink, new_service, buffer, statuses, refused, sent
):
    numbers = iter(range(99))
    pager = new_sink(lambda post: 422 if next(numbers) in refused else 202)
    sink = http(pager, format="pagerduty", routing_key="k" * 32, buffer=buffer)
    service = new_service(sink, alerts={"consecutive_failures": 1}, broker={"max_deliveries": 1})
    redis.publish(
        make(n, "failed" if s == "f" else "success", ms=n) for n, s in enumerate(statuses)
    )
    service.start()
    eventually(lambda: len(redis.dead_reasons()) + len(pager.taken) == len(statuses))
    service.command("dlq", "replay", "--all")
    eventually(lambda: len(pager.taken) + len(service.logged("replay_skipped")) == len(statuses))
    redis.await_empty()
    assert actions(pager) == sent


@pytest.mark.parametrize(("refused", "sent"), [(0, ["resolve"]), (1, ["trigger", "resolve"])])
def test_a_replay_goes_by_the_alerts_that_the_pager_takes(
    redis, new_sink, new_service, refused, sent
):
    numbers = iter(range(99))
    pager = new_sink(lambda post: 422 if next(numbers) == refused else 202)
    topics = ["alert.destination.disabled", "alert.destination.recovered"]
    sink = http(pager, format="pagerduty", routing_key="k" * 32, topics=topics)
    alerts = {"consecutive_failures": 2, "thresholds": [50], "auto_disable": True}
    service = new_service(sink, alerts=alerts, broker={"max_deliveries": 1})
    # The last failure raises an alert at 50 %, which the pager does not take.
    redis.publish([make(0), make(1, ms=1), make(2, "success", ms=2), make(3, ms=3)])
    service.command("run", "--drain")
    (dead_letter,) = service.json("dlq", "list")
    said = service.command("trace", dead_letter["attempt_id"])
    assert f"{dead_letter['id']}` tries it again" in said
    service.command("dlq", "replay", "--all")
    service.command("run", "--drain")
    assert actions(pager) == sent
    (traced,) = service.json("trace", dead_letter["attempt_id"])[0]["sinks"]
    assert traced["last_reply"] == ("" if refused else "dropped: its incident has changed since")


def test_trace_follows_a_dead_letter_and_names_a_silence(redis, new_sink, new_service):
    service = new_service(http(new_sink(422)), broker={"max_deliveries": 1})
    (silence,) = service.json("silence", "add", "--tenant", "acme", "--for", "1h")
    redis.publish([make(1, time=None), make(2, tenant="other")])
    service.command("run", "--drain")

    def traced():
        return [(t["state"], t["silence"]) for n in "12" for t in service.json("trace", n)]

    assert traced() == [("dead", silence["id"]), ("dead", None)]
    service.command("dlq", "purge", "--tenant", "acme")
    service.command("dlq", "replay", "--all")
    assert traced() == [("purged", silence["id"]), ("replayed", None)]
    redis.client.delete(*redis.client.keys("*:r:*"))
    assert f"{silence['id']} covered this failure" in service.command("trace", "1")


def test_each_enabling_and_disabling_is_logged_even_if_no_node_ran_then(redis, new_service):
    service = new_service(alerts={"consecutive_failures": 1, "auto_disable": True})
    service.command("destinations", "disable", "acme", "by hand")
    redis.publish([make(1), make(2, "success", ms=1)])
    service.start()
    service.command("destinations", "enable", "acme", "by hand")
    eventually(lambda: len(service.logged("destination_enabled")) == 2)
    lines = service.logged("destination_disabled") + service.logged("destination_enabled")
    assert sorted((x["event"][12:], x["destination_id"], x["by"]) for x in lines) == [
        ("disabled", "by hand", "cli"),
        ("enabled", "by hand", "cli"),
        ("enabled", "des", "logmq"),
    ]
