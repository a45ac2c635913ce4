import json
import re
from pathlib import Path

from tests.support.entries import CREDENTIAL, make, successes, to_bytes
from tests.support.model import SerialModel, alert_of
from tests.support.service import http
from tests.support.sink import HANG
from tests.support.waiting import eventually


def test_each_sink_gets_each_event_once_and_alerts_keep_their_order(redis, new_sink, new_service):
    rules = {"consecutive_failures": 4, "auto_disable": True}
    everything = new_sink()
    pager = new_sink()
    service = new_service(
        http(everything, client="requests"),
        http(pager, "pager", topics=["alert.*"]),
        alerts=rules,
        batch={"size": 16},
        procs={"shards": 3, "delivery": 2},
    ).start()
    attempts = [(f"d{n % 11}", 0, n % 7 != 0) for n in range(600)]
    redis.publish(make(n, "failed" if a[2] else "success", to=a[0]) for n, a in enumerate(attempts))
    redis.await_empty()

    model = SerialModel(**rules)
    expected = [(str(n), *alert) for n, a in enumerate(attempts) for alert in model.judge(*a)]
    got = [(e["data"]["attempt"]["id"], *alert_of(e)) for e in pager.events()]
    assert sorted(got, key=str) == sorted(expected, key=str) and len(expected) > 100
    assert len(everything.events()) == 600 + len(expected) and service.saved() == 600
    assert len(service.logged("alert")) == len(expected) and service.streaks() == model.streaks()
    titles = {process.cmdline()[0] for process in service.processes()}
    assert {"logmq: supervisor", "logmq: shard 2", "logmq: delivery 1"} <= titles


def test_an_entry_is_saved_but_not_acked_until_its_last_sink_accepts(redis, new_sink, new_service):
    quick = new_sink()
    stuck = new_sink(503)
    service = new_service(
        http(quick), http(stuck, "stuck"), broker={"max_deliveries": 10**6}
    ).start()
    redis.publish([make(1), make(1)])
    eventually(lambda: len(stuck.posts) >= 3)
    assert (service.saved(), redis.pending()) == (1, 1)
    stuck.answer = 200
    redis.await_empty()
    assert quick.attempts() == stuck.attempts() == ["1"]
    assert {post.body for post in stuck.posts} == {quick.posts[0].body}


def test_only_the_event_that_failed_is_sent_again(redis, new_sink, new_service):
    answers = iter([500, 500])
    sink = new_sink(lambda post: next(answers, 200) if b"alert." in post.body else 200)
    new_service(http(sink), alerts={"consecutive_failures": 1}).start()
    redis.publish([make(1)])
    redis.await_empty()
    assert len(sink.posts) == 4 and sink.attempts() == sink.attempts("alert.") == ["1"]


def test_a_dead_letter_replays_to_the_sink_that_lacks_it(redis, new_sink, new_service):
    fine = new_sink()
    broken = new_sink(500)
    service = new_service(
        http(fine), http(broken, "broken"), broker={"max_deliveries": 3, "dedup_ttl": 0}
    )
    service.start()
    redis.publish([make(1, time=None)])
    redis.await_empty()
    assert redis.dead_reasons() == ["sink broken failed 3 tries; last reply: HTTP 500"]
    assert len(broken.posts) == 3
    (dead_letter,) = service.json("dlq", "list")
    shown = [
        service.command("dlq", "show", dead_letter["id"], *flag)
        for flag in ([], ["--raw"], ["--json"])
    ]
    assert all('"id": "1"' in text and CREDENTIAL not in text for text in shown)
    assert json.loads(shown[1])["destination"] == {"id": "des", "type": "webhook"}

    broken.answer = 200
    service.command("dlq", "replay", dead_letter["id"])
    redis.await_empty()
    assert [post.body for post in broken.taken] == [post.body for post in fine.posts]
    assert service.streaks() == {"des": 1} and not redis.client.keys("*:r:*")


def test_bad_entries_go_alone_and_their_bodies_print_only_raw(redis, new_service):
    service = new_service(broker={"max_entry_bytes": 1000}).start()
    secret = to_bytes(make(2))[:-1]
    redis.publish([make(1), secret, make(3, data="x" * 1000), make(4)])
    redis.client.xadd("logmq", {"payload": "kept"})
    redis.await_empty()
    ids_by_reason = {
        dead_letter["reason"][:17]: dead_letter["id"] for dead_letter in service.json("dlq", "list")
    }
    assert service.saved() == 2
    assert ids_by_reason.keys() == {"the entry is not ", "the entry is larg", "the field body is"}
    assert CREDENTIAL not in service.command("dlq", "show", "--all") + service.log_file.read_text()
    assert (
        service.command("dlq", "show", ids_by_reason["the entry is not "], "--raw")
        == secret.decode() + "\n"
    )
    assert "kept" in service.command("dlq", "show", ids_by_reason["the field body is"], "--raw")
    assert service.json("dlq", "purge", "--all") == [{"purged": 3}] and not redis.dead_reasons()


def test_the_window_bounds_bytes(redis, new_sink, new_service):
    sink = new_sink(HANG)
    redis.publish(make(n, data="x" * 100_000) for n in range(100))
    service = new_service(http(sink, when_full="block", timeout=600), flow={"window_bytes": 10**6})
    service.start()
    eventually(lambda: service.report().window.exhausted)
    assert 10 <= redis.pending() <= 13


def test_a_thousand_requests_open_under_a_soft_limit_of_1024_files(redis, new_sink, new_service):
    first = new_sink(HANG)
    second = new_sink(HANG)
    service = new_service(http(first, timeout=600), http(second, "second", timeout=600))
    service.start(wrapper=["prlimit", "--nofile=1024:"])
    redis.publish(successes(1000))
    eventually(lambda: len(first.posts) == len(second.posts) == 1000)
    assert not service.logged("send_failed")


def test_the_table_of_files_is_grown_before_the_first_connection(new_sink, new_service):
    (pid,) = new_service(http(new_sink()), procs={"delivery": 1}).start().pids("delivery")
    assert int(re.search(r"FDSize:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >= 1024
