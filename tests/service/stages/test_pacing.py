"""A sink gets what it can take, alerts first, and in order where that is asked for."""

import json
import os
import signal
from itertools import pairwise
from random import Random

import pytest

from tests.support import simulated_sinks
from tests.support.entries import make, names, successes
from tests.support.mail import MailServer
from tests.support.proxy import Relay
from tests.support.service import MANY_TRIES, http
from tests.support.sink import Answer
from tests.support.waiting import eventually

EACH_FAILURE = {"consecutive_failures": 1}


def like(kind, refusal=429):
    def answer(post):
        accepts, seconds = kind(post.at, Random(0))
        return Answer(200, seconds) if accepts else refusal

    return answer


def flapping(count, to="des", first=0):
    """Each raises an alert."""
    numbers = range(first, first + count)
    return [make(n, "success" if n % 2 else "failed", to=to, ms=n) for n in numbers]


@pytest.mark.parametrize(
    "settings", [{"client": "curl"}, {"client": "requests"}, {"buffer": "disk"}, {}], ids=str
)
def test_one_limit_is_found_and_its_refusals_spend_no_try(redis, new_sink, new_service, settings):
    sink = new_sink(like(simulated_sinks.pool(6, simulated_sinks.even(0.02))))
    redis.publish(successes(1500))
    service = new_service(
        http(sink, concurrency=100, **settings), broker={"max_deliveries": 1}, procs={"delivery": 3}
    ).start()
    eventually(
        lambda: "since sending more caused HTTP 429" in service.json("status")[0]["bottleneck"]
    )
    assert "by HTTP 429" in service.command("status")
    eventually(lambda: len(sink.taken) == 1500, 90)
    assert len(sink.posts) < 2000 and not redis.dead_reasons()
    assert not service.logged("circuit_opened")


def test_a_rate_limit_holds_and_is_named(redis, new_sink, new_service):
    sink = new_sink()
    redis.publish(successes(80))
    service = new_service(http(sink, rate_limit=20), procs={"delivery": 3}).start()
    eventually(lambda: service.json("status")[0]["setting"] == "rate_limit")
    redis.await_empty()
    assert sink.posts[-1].at - sink.posts[0].at > 3


@pytest.mark.parametrize("buffer", ["memory", "disk"])
def test_alerts_pass_a_backlog_even_after_a_failed_send(redis, new_sink, new_service, buffer):
    refused = []

    def answer(post):
        if b'"alert.' in post.body and not refused:
            refused.append(post)
            return 500
        return Answer(200, 0.05)

    sink = new_sink(answer)
    service = new_service(http(sink, concurrency=2, buffer=buffer), alerts=EACH_FAILURE).start()
    redis.publish(successes(9000))
    eventually(lambda: service.saved() == 9000 and len(sink.taken) > 80)
    redis.publish([make("alarming", to="other")])
    eventually(lambda: sink.events("alert."))
    assert refused and len(sink.taken) < 1000


@pytest.mark.parametrize("buffer", ["memory", "disk"])
def test_ordered_alerts_go_one_at_a_time_through_failures_and_a_crash(
    redis, new_sink, new_service, buffer
):
    dice = Random(1)
    sink = new_sink(lambda _: Answer(500 if dice.random() < 0.3 else 200, 0.02))
    service = new_service(
        http(sink, ordered=True, topics=["alert.*"], buffer=buffer),
        alerts=EACH_FAILURE | {"auto_disable": True},
        broker=MANY_TRIES,
        procs={"delivery": 2},
    ).start()
    redis.publish(flapping(20))
    eventually(lambda: len(sink.taken) > 5)
    os.kill(service.pids("collector")[0], signal.SIGKILL)
    eventually(lambda: set(sink.attempts("alert.")) == names(20))
    arrived = [(int(e["data"]["attempt"]["id"]), e["id"][-1]) for e in sink.events()]
    assert arrived == sorted(arrived) and arrived[0] == (0, "2") and (0, "4") in arrived
    assert sum(b.at - a.at < 0.015 for a, b in pairwise(sink.posts)) == 0


def test_a_stalled_mail_server_holds_up_no_pager(own, redis, new_sink, new_service):
    pager = new_sink(202)
    server = own(MailServer())
    line = own(Relay(server.port))
    line.mutes_all = True
    mail = {"name": "mail", "type": "email", "url": f"smtp://127.0.0.1:{line.port}", "timeout": 1}
    service = new_service(
        http(pager, format="pagerduty", routing_key="key", topics=["alert.*"]),
        mail | {"from": "a@x.example", "to": ["b@x.example"]},
        alerts=EACH_FAILURE | {"retry_limit": 1},
        broker=MANY_TRIES,
    ).start()
    redis.publish([make(0, attempt_number=2), *flapping(3, first=1)])
    eventually(lambda: len(pager.taken) == 4)
    actions = [json.loads(post.body)["event_action"] for post in pager.taken]
    assert actions == ["trigger", "resolve"] * 2
    eventually(lambda: service.report().sinks[1].state == "failing")
    assert "sink mail is failing (timeout)" in service.command("status")
    line.mutes_all = False
    redis.await_empty()
    assert ["recovered" in mail["Subject"] for mail in server.mails] == [False, True] * 2
