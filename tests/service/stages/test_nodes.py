import json
import os
import signal
import time

import pytest

from pipeline.common.threads import in_background
from tests.support.entries import make, names, successes
from tests.support.flapping import RULES, flapping, raised
from tests.support.service import http
from tests.support.sink import HANG
from tests.support.waiting import eventually

SHORT_LEASE = {"visibility_timeout": 2, "max_deliveries": 999}


def test_a_paused_node_is_taken_over_and_comes_back_harmless(
    redis, postgres, new_sink, new_service
):
    stuck = new_sink(HANG)
    fine = new_sink()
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
    down = new_sink(503)
    fine = new_sink()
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


@pytest.fixture
def new_node(new_service):
    def new(sink, order_wait=600, lease=60, **table):
        sizes = {"batch": {"size": 100}, "flow": {"window": 400}, "procs": {"shards": 2}}
        broker = {"order_wait": order_wait, "max_deliveries": 999, "visibility_timeout": lease}
        return new_service(
            http(sink, timeout=600), alerts=RULES, broker=broker, **sizes | table
        ).start()

    return new


def test_nodes_raise_one_nodes_alerts_through_a_join_a_crash_and_a_stop(redis, new_sink, new_node):
    sink = new_sink()
    (entries, alerts) = flapping(9000)
    first = new_node(sink)
    os.kill(shard := first.pids("shard")[0], signal.SIGSTOP)
    redis.publish(entries[:6000])
    eventually(redis.pending)
    assert not redis.client.keys("*unjudged*")
    others = [new_node(sink), new_node(sink)]
    eventually(lambda: all(node.report().total("shard_order_seconds") for node in others))
    os.kill(shard, signal.SIGKILL)
    redis.publish([b"{", *entries[6000:]])
    eventually(lambda: len(sink.posts) > 4000)
    others[0].stop()
    redis.await_empty()
    assert raised(sink) == alerts and others[1].report().total("entries_judged") > 500
    others[1].stop()
    assert not redis.client.keys("*unjudged*") + redis.client.keys("*peers")


def test_a_joining_node_waits_for_no_entry_that_is_judged(redis, new_sink, new_node):
    hanging = new_sink(HANG)
    fine = new_sink()
    first = new_node(hanging)
    redis.publish(successes(20))
    eventually(lambda: len(hanging.posts) == 20)
    first.signal_all(signal.SIGSTOP)
    new_node(fine)
    redis.publish([make("fresh")])
    eventually(fine.attempts, timeout=30)


@pytest.mark.parametrize("fate", ["resumes", "dies"])
def test_a_stuck_node_is_waited_for_once_and_costs_no_alert(redis, new_sink, new_node, fate):
    sink = new_sink()
    (entries, alerts) = flapping(3100)
    stuck = new_node(sink, order_wait=1, lease=8)
    for shard in stuck.pids("shard"):
        os.kill(shard, signal.SIGSTOP)
    redis.publish(entries[:100])
    eventually(lambda: stuck.report().total("entries_saved") == 100)
    stuck.process.send_signal(signal.SIGSTOP)  # or it would replace those shards
    others = [new_node(sink, order_wait=1) for _ in range(2)]
    for start in range(100, 3100, 1000):
        redis.publish(entries[start : start + 1000])
    eventually(lambda: len(sink.attempts()) >= 3100 - 400)
    timed_out = [line["node"] for node in others for line in node.logged("node_passed_over")]
    assert timed_out == [stuck.logged("ready")[0]["node"]]
    if fate == "dies":
        stuck.close()
        eventually(lambda: f"node {timed_out[0]} has been silent" in others[0].command("status"))
    else:
        stuck.signal_all(signal.SIGCONT)
    redis.await_empty()
    assert raised(sink) == alerts


def test_with_peers_a_batch_waits_for_half_of_order_wait_at_most(redis, new_sink, new_node):
    sink = new_sink()
    never_times_out = {"size": 100, "timeout": 3600, "idle_timeout": 0}
    nodes = [new_node(sink, order_wait=4, batch=never_times_out) for _ in range(2)]
    redis.publish(successes(150))
    redis.await_empty()
    assert not any(node.logged("node_passed_over") for node in nodes)


def test_it_refuses_to_start_beside_an_older_node_unless_that_is_dead(redis, new_service):
    def renew():
        lease = {
            "pid": 1,
            "store": "",
            "rules": "",
            "sinks": {},
            "expires": time.time_ns() // 10**6 + 60_000,
        }
        redis.client.hset("{logmq}:logmq:nodes", "old", json.dumps(lease))

    renew()
    starting = in_background(lambda: new_service().command("run", code=78))
    eventually(lambda: renew() or starting.done())
    assert "node old runs an older logmq on this stream; stop every node" in starting.result()
    service = new_service().start()
    assert "node old runs an older logmq, so alerts may be missed" in service.command("status")


def test_an_outage_longer_than_the_lease_dead_letters_nothing_of_anothers_sink(
    redis, new_sink, new_service
):
    sink = new_sink(503)
    having = new_service(http(sink), broker=SHORT_LEASE).start()
    redis.publish(successes(50))
    eventually(lambda: having.report().depth.parked.get("ops"))
    having.signal_all(signal.SIGSTOP)  # It is slow to come back.
    redis.kill()
    time.sleep(2)
    redis.start()
    lacking = new_service(broker=SHORT_LEASE).start()
    began = time.monotonic()
    eventually(lambda: lacking.report().depth.at > began + 1)
    sink.answer = 200
    having.signal_all(signal.SIGCONT)
    redis.await_empty()
    assert set(sink.attempts()) == names(50) and not redis.dead_reasons()
