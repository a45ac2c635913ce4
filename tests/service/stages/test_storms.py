"""What people get when much fails at once."""

import json
import re
import shlex

import pytest
import requests

from tests.support.entries import make, rounds
from tests.support.mail import MailServer
from tests.support.service import http
from tests.support.waiting import eventually, spare_port

THREE = {"consecutive_failures": 3, "thresholds": [50], "auto_disable": True}
PAIR = ["alert.widespread.began", "alert.widespread.ended"]


def texts(chat):
    return [json.loads(post.body)["text"] for post in chat.taken]


def alerts_in(text):
    return (
        int(found[1].replace(",", "")) if (found := re.search(r"([\d,]+) more alerts", text)) else 1
    )


def new_pager(new_sink, answer=202, **settings):
    pager = new_sink(answer)
    return pager, http(pager, "pager", format="pagerduty", routing_key="k" * 32, **settings)


def actions(pager):
    return [json.loads(post.body)["event_action"] for post in pager.taken]


@pytest.mark.parametrize(("nodes", "shards"), [(1, 1), (1, 3), (2, 2)])
def test_a_small_fleets_outage_in_a_backlog_is_one_pair(
    redis, new_sink, new_service, nodes, shards
):
    ops = new_sink()
    chat = new_sink(200)
    filtered = new_sink()
    pager, pager_sink = new_pager(new_sink)
    sinks = (
        http(ops, topics=["alert.*"]),
        http(chat, "chat", format="slack", topics=["alert.destination.disabled"], fallback=True),
        http(filtered, "filtered", format="slack", tenants=["t*"]),
        pager_sink,
    )
    redis.publish(rounds("S" * 20 + "F" * 40 + "S" * 20, 12))
    for _ in range(nodes):
        service = new_service(*sinks, alerts=THREE, procs={"shards": shards}).start()
    redis.await_empty()
    assert sorted((e["topic"], e["tenant_id"]) for e in ops.events()) == [(t, "") for t in PAIR]
    assert [text.split(":")[0] for text in texts(chat)] == [
        "*Widespread failure",
        "*The widespread failure has ended",
    ]
    assert actions(pager) == ["trigger", "resolve"] and not filtered.posts
    assert len({json.loads(post.body)["dedup_key"] for post in pager.taken}) == 1
    assert [row["topic"] for row in service.json("alerts")] == PAIR[::-1]
    assert not service.json("alerts", "--tenant", ops.events()[0]["data"]["attempt"]["tenant_id"])


def test_status_and_metrics_show_it_while_it_lasts(redis, new_service):
    address = f"127.0.0.1:{spare_port()}"
    service = new_service(alerts=THREE, metrics={"listen": address}).start()

    def metrics():
        page = requests.get(f"http://{address}/metrics", timeout=30).text
        names = ("widespread", "destinations_disabled", 'attempts_total{status="failed"}')
        return [
            float(re.search(rf"^logmq_{re.escape(n)} (.*)", page, re.MULTILINE)[1]) for n in names
        ]

    assert metrics() == [0, 0, 0]
    service.command("destinations", "disable", "t0", "paused")
    redis.publish(rounds("SFF", 10) * 2)
    eventually(lambda: metrics() == [1, 1, 20])
    assert service.command("status").startswith("widespread  failure since 20")
    assert service.json("status")[0]["widespread"]["failing"] == 10
    redis.publish(rounds("S", 10, first=3))
    eventually(lambda: metrics() == [0, 1, 20])
    assert "widespread" not in service.command("status").replace(str(service.folder), "")


@pytest.mark.parametrize("buffer", ["memory", "disk"])
def test_a_replayed_beginning_reopens_no_incident(redis, new_sink, new_service, buffer):
    pager, sink = new_pager(
        new_sink, lambda post: 422 if b"trigger" in post.body else 202, buffer=buffer
    )
    service = new_service(sink, broker={"max_deliveries": 2}).start()
    redis.publish(rounds("SFS", 10))
    eventually(lambda: redis.dead_reasons() and pager.taken)
    pager.answer = 202
    service.command("dlq", "replay", "--all")
    eventually(lambda: service.logged("replay_skipped"))
    assert actions(pager) == ["resolve"]


@pytest.mark.parametrize("buffer", ["memory", "disk"])
def test_a_storm_is_a_few_messages_with_every_alert_in_one(redis, new_sink, new_service, buffer):
    chat = new_sink(200)
    sink = http(chat, "chat", format="slack", digest_window=4, buffer=buffer)
    service = new_service(sink, alerts=THREE).start()
    statuses = ["failed"] * 3 + ["success"]
    redis.publish(
        make(f"{r}-{n}", s, to=f"d{n}", ms=r)
        for r, s in enumerate(statuses * 2)
        for n in range(150)
    )
    eventually(lambda: sum(map(alerts_in, texts(chat))) == 150 * 8)
    redis.await_empty()
    assert len(chat.posts) <= 8
    digest = max(texts(chat), key=alerts_in)
    assert re.search(r"\d+ consecutive_failure, \d+ disabled", digest) and "has recovered" in digest
    command = shlex.split(digest.rpartition("See them all: ")[2].strip("`"))
    assert len(service.json(*command[command.index("alerts") :])) >= alerts_in(digest)
    eventually(
        lambda: (
            {
                tuple(row["sinks"])
                for row in service.json("destinations", "history", "acme", "d99")
                if row["attempt_id"]
            }
            == {("chat",)}
        )
    )


def test_gathered_alerts_outlast_a_crash_and_hold_up_nothing_else(redis, new_sink, new_service):
    chat = new_sink(200)
    pager, pager_sink = new_pager(new_sink)
    sink = http(chat, "chat", format="slack", digest_after=1, digest_window=3600)
    service = new_service(
        sink, pager_sink, alerts={"consecutive_failures": 1}, flow={"window": 30}
    ).start()
    redis.publish(
        make(n, "failed" if n < 100 else "success", to=f"d{n % 100}", ms=n) for n in range(200)
    )
    eventually(lambda: len(pager.taken) == 200 and redis.length() == 199)
    assert "gathered for a digest" in service.command("trace", "50")
    eventually(lambda: "for a digest" in service.json("status")[0]["bottleneck"])
    service.close()

    service.start()
    service.reload(alerts={"consecutive_failures": 100})
    redis.publish(rounds("SFS", 20, first=1))
    eventually(lambda: len(chat.taken) == 3)
    assert all("idespread" in text for text in texts(chat)[1:])
    eventually(lambda: redis.length() == 199)


def test_a_refused_digest_is_tried_again_whole(redis, new_sink, new_service):
    refusals = iter([400])
    chat = new_sink(lambda post: next(refusals, 200) if b"more alerts" in post.body else 200)
    sink = http(chat, format="slack", digest_after=1, digest_window=2)
    redis.publish(make(n, to=f"d{n}") for n in range(30))
    new_service(sink, alerts={"consecutive_failures": 1}).command("run", "--drain")
    assert [alerts_in(json.loads(post.body)["text"]) for post in chat.posts] == [1, 29, 29]


def test_mail_gets_a_digest_too(redis, own, new_service):
    server = own(MailServer())
    sink = {"name": "mail", "type": "email", "url": f"smtp://127.0.0.1:{server.port}"}
    sink |= {"from": "l@x.example", "to": ["ops@x.example"], "digest_window": 2}
    redis.publish(make(n, to=f"d{n}") for n in range(30))
    new_service(sink, alerts={"consecutive_failures": 1}).command("run", "--drain")
    assert len(server.mails) == 6 and "25 more alerts, about 25 destinations" in str(
        server.mails[-1]
    )


def test_a_small_batch_size_does_not_split_a_destinations_digest(redis, new_sink, new_service):
    chat = new_sink(200)
    sink = http(chat, "chat", format="slack", digest_after=1, digest_window=3)
    new_service(sink, alerts={"consecutive_failures": 1}, batch={"size": 1}).start()
    redis.publish(make(n, "success" if n % 2 else "failed", ms=n) for n in range(40))
    redis.await_empty()
    assert sum(map(alerts_in, texts(chat))) == 40 and len(chat.posts) <= 5
