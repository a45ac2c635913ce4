"""Several nodes, PostgreSQL, and Redis as it is run in production."""

import os
import re
import signal
from pathlib import Path

import trustme

from tests.support.entries import make, names, ndjson, successes
from tests.support.servers import Failover, RedisServer
from tests.support.service import http
from tests.support.sink import HANG
from tests.support.waiting import eventually, spare_port

SHORT_LEASE = {"visibility_timeout": 2, "max_deliveries": 999}
DOCS = Path(__file__).parents[2] / "docs"


def test_a_paused_node_is_taken_over_and_comes_back_harmless(
    redis, postgres, new_sink, new_service
):
    stuck, fine = new_sink(HANG), new_sink()
    shared = {"store": {"url": postgres.new_database()}, "broker": SHORT_LEASE}
    shared["alerts"] = {"consecutive_failures": 10}
    paused = new_service(http(stuck, timeout=600), **shared).start()
    redis.publish(make(n, ms=n) for n in range(10))
    eventually(lambda: len(stuck.posts) == 14)
    heir = new_service(http(fine), **shared).start()
    assert [node["alive"] for node in heir.json("status")[0]["nodes"]] == [True, True]
    assert not fine.posts

    paused.signal_all(signal.SIGSTOP)
    redis.await_empty()
    assert {post.body for post in fine.taken} == {post.body for post in stuck.posts}
    paused.signal_all(signal.SIGCONT)
    eventually(lambda: paused.logged("child_died") and len(heir.json("status")[0]["nodes"]) == 2)
    assert (heir.saved(), heir.streaks(), len(stuck.posts)) == (10, {"des": 10}, 14)


def test_nodes_share_parked_entries_and_leave_nothing_behind(redis, new_sink, new_service):
    down, fine = new_sink(503), new_sink()
    first = new_service(http(down), broker=SHORT_LEASE).start()
    redis.publish(successes(200))
    eventually(lambda: first.logged("circuit_opened"))
    second = new_service(http(fine), broker=SHORT_LEASE, alerts={"retry_limit": 1}).start()
    redis.await_empty()
    assert set(fine.attempts()) == names(200)
    warnings = " ".join(second.json("status")[0]["warnings"])
    assert "different stores" in warnings and "different alert rules" in warnings

    first.close()
    eventually(lambda: second.logged("node_taken_over"))
    second.stop()
    assert [c["name"] for c in redis.client.xinfo_consumers("logmq", "logmq")] == [b"parked"]
    assert not redis.client.keys("*nodes") + redis.client.keys("*taken*")


def test_a_wrong_clock_changes_no_outcome(redis, new_sink, new_service):
    answers = iter([503])
    sink = new_sink(lambda post: next(answers, 200))
    service = new_service(http(sink), store={"retention_days": 2})
    service.start(patch="import time; real = time.time; time.time = lambda: real() + 86400 * 400")
    redis.publish([make(1), make(2, time="2001-01-01T00:00:00Z")])
    redis.await_empty()
    eventually(lambda: service.report().total("entries_expired"))
    assert [row["attempt"]["id"] for row in service.json("logs")] == ["1"]
    assert service.streaks() == {"des": 2}


def test_postgresql_crashing_or_silent_is_waited_out(redis, postgres, new_service):
    service = new_service(store={"url": postgres.new_database()}).start()
    for breaks, mends, count in (
        (postgres.crash, postgres.start, 100),
        (
            lambda: postgres.signal_all(signal.SIGSTOP),
            lambda: postgres.signal_all(signal.SIGCONT),
            200,
        ),
    ):
        breaks()
        try:
            redis.publish(successes(100, start=count))
            eventually(lambda: service.report().outages.get("store"))
            assert redis.length() == 100
        finally:
            mends()
        redis.await_empty()
        assert service.saved() == count
        eventually(lambda: not service.report().outages)
    assert postgres.PASSWORD not in service.log_file.read_text() and not redis.dead_reasons()


def test_a_wrong_password_is_one_line_with_no_secret(postgres, new_service):
    url = postgres.url().replace(postgres.PASSWORD, "hunter2")
    said = new_service(store={"url": url}).command("run", code=69)
    assert "password authentication failed" in said
    assert "hunter2" not in said and said.count("\n") == 1


def test_a_failover_is_followed(redis, own, new_sink, new_service):
    sentinels, sink = own(Failover(redis)), new_sink(503)
    service = new_service(http(sink), redis={"url": sentinels.url}, broker=SHORT_LEASE).start()
    redis.publish(successes(300))
    eventually(lambda: service.saved() == 300)
    sentinels.replicate()
    promoted = sentinels.fail()
    sink.answer = 200
    promoted.publish(successes(100, start=300))
    promoted.await_empty()
    assert set(sink.attempts()) == names(400) and not service.logged("child_died")


def test_tls_and_the_documented_acl_are_enough(own, new_sink, new_service, tmp_path):
    authority, port = trustme.CA(), spare_port()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    files = [f"tls-{kind}-file {tmp_path}/pem" for kind in ("cert", "key")]
    redis = own(RedisServer(f"tls-port {port}", "tls-auth-clients no", *files))
    rule = re.search(r"ACL SETUSER [^`]+", (DOCS / "scaling.md").read_text())[0]
    redis.client.execute_command(*(word.strip("'") for word in rule.split() if word != "\\"))
    redis.client.xgroup_create("logmq", "other", 0, mkstream=True)

    sink, url = new_sink(500), f"rediss://logmq:PASSWORD@127.0.0.1:{port}/0"
    assert "certificate" in new_service(redis={"url": url}).command("run", code=69)
    service = new_service(
        http(sink),
        redis={"url": url, "ca_file": str(tmp_path / "ca")},
        broker={"max_deliveries": 2},
        alerts={"consecutive_failures": 1, "auto_disable": True, "retry_limit": 1},
    ).start()
    entries = [make(1, attempt_number=2), make(2), make(3, "success")]
    service.command("publish", "-", stdin=ndjson(entries))
    os.kill(service.pids("shard")[0], signal.SIGKILL)
    eventually(lambda: len(redis.dead_reasons()) == 3)
    sink.answer = 200
    for words in ("status", "trace 1", "destinations list", "destinations enable acme des"):
        service.command(*words.split())
    service.command("dlq", "replay", "--all")
    eventually(lambda: len(sink.taken) == 7)
    service.stop()
    assert redis.client.acl_log() == []
