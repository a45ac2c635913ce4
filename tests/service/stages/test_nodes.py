import signal

from tests.support.entries import make, names, successes
from tests.support.service import http
from tests.support.sink import HANG
from tests.support.waiting import eventually

SHORT_LEASE = {"visibility_timeout": 2, "max_deliveries": 999}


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
