"""Processes, Redis and the store fail, and nothing is lost."""

import contextlib
import os
import signal
import sqlite3

import pytest

from tests.support.entries import make, names, ndjson, successes
from tests.support.proxy import Proxy
from tests.support.service import Service, http, is_running
from tests.support.sink import HANG, Answer
from tests.support.waiting import eventually, spare_port

NO_SECOND_TRY = {"max_deliveries": 1, "visibility_timeout": 3600}


@pytest.fixture
def busy(redis, new_sink, new_service):
    """A service that holds 200 entries, with 200 more unread. `finish` lets them all through."""
    sink = new_sink(HANG)
    settings = http(sink, when_full="block", timeout=600)
    service = new_service(settings, flow={"window": 200}, broker=NO_SECOND_TRY)
    redis.publish(successes(400))
    service.start()
    eventually(lambda: len(sink.posts) == 200)
    sink.answer = 200

    def finish():
        redis.await_empty()
        assert set(sink.attempts()) == names(400) and service.saved() == 400
        assert len({post.body for post in sink.posts}) == 400 and not redis.dead_reasons()
        eventually(lambda: service.report().window.held == 0)

    return service, finish


@pytest.mark.parametrize("role", ["batcher", "shard", "delivery", "collector"])
def test_a_killed_stage_is_replaced(busy, role):
    service, finish = busy
    os.kill(service.pids(role)[0], signal.SIGKILL)
    finish()
    assert [line["child"] for line in service.logged("child_died")] == [role]


def test_a_hung_stage_is_replaced(busy):
    service, finish = busy
    os.kill(service.pids("shard")[0], signal.SIGSTOP)
    finish()
    assert "silent" in service.logged("child_died")[0]["cause"]


def test_a_restart_after_a_kill_resumes_its_own_entries(busy):
    service, finish = busy
    service.close()
    service.start()
    finish()


def test_nothing_outlives_the_supervisor_and_its_folder_takes_one_node(own, tmp_path):
    service = own(Service(tmp_path / ("long-" * 30))).start()
    assert "already running" in service.command("run", code=1)
    pids = [process.pid for process in service.processes()]
    assert len(pids) == 6
    service.process.kill()
    eventually(lambda: not any(map(is_running, pids)))
    service.start().stop()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_private_redis_is_replaced_with_its_data(new_sink, new_service, number):
    sink = new_sink(503)
    service = new_service(http(sink), redis={}, broker={"max_deliveries": 999}).start()
    service.command("publish", "-", stdin=ndjson(successes(5)))
    os.kill(service.pids("redis")[0], number)
    eventually(lambda: "redis" in [line["child"] for line in service.logged("child_died")])
    sink.answer = 200
    eventually(lambda: set(sink.attempts()) == names(5))


def test_a_failure_at_boot_exits_with_its_cause(new_sink, new_service):
    nowhere = new_service(redis={"url": f"redis://:hunter2@127.0.0.1:{spare_port()}"})
    said = nowhere.command("run", code=69)
    assert "refused" in said and "hunter2" not in said
    taken = new_service(intake={"http": new_sink().url.split("/")[2]})
    assert "intake.http: cannot listen" in taken.command("run", code=1)


CRASH = """
import os, {module} as target
original = target.{name}
def poisoned(*args):
    if "poison" in repr(args):
        {how}
    return original(*args)
target.{name} = poisoned
"""


@pytest.mark.parametrize(
    ("module", "name", "how"),
    [
        ("pipeline.entry.parsing", "parse", "os.abort()"),
        ("pipeline.sinks.http.request", "Endpoint.body", "raise MemoryError"),
    ],
    ids=["batcher", "delivery"],
)
def test_an_entry_that_keeps_crashing_a_stage_goes_alone(
    redis, new_sink, new_service, module, name, how
):
    sink = new_sink()
    service = new_service(http(sink), broker=NO_SECOND_TRY)
    service.start(patch=CRASH.format(module=module, name=name, how=how))
    redis.publish([*successes(300), make("x", data="poison"), *successes(300, start=300)])
    redis.await_empty()
    assert set(sink.attempts()) == names(600)
    assert [
        (row["attempt_id"], "crashed" in row["reason"]) for row in service.json("dlq", "list")
    ] == [("x", True)]
    if name != "parse":
        assert "MemoryError" in service.logged("crashed")[0]["exception"]


def test_a_redis_outage_is_waited_out_shown_and_logged_once(redis, new_sink, new_service):
    sink = new_sink(Answer(200, after=0.05))
    service = new_service(http(sink, concurrency=20), broker=NO_SECOND_TRY).start()
    redis.publish(successes(600))
    eventually(lambda: sink.taken)
    redis.kill()
    eventually(lambda: service.report().outages)
    assert "Redis at" in service.json("status")[0]["bottleneck"]
    redis.start()
    redis.await_empty()
    assert sorted(sink.attempts()) == sorted(names(600)) and not redis.dead_reasons()
    eventually(lambda: service.logged("outage_ended"))
    assert len(service.logged("outage_began")) == 1 and not service.logged("child_died")


def test_a_silent_redis_is_an_outage_and_not_a_hung_child(redis, new_service):
    service = new_service().start()
    redis.process.send_signal(signal.SIGSTOP)
    eventually(lambda: service.logged("outage_began"))
    redis.process.send_signal(signal.SIGCONT)
    redis.publish(successes(3))
    redis.await_empty()
    assert service.saved() == 3 and not service.logged("child_died")


def test_lost_replies_lose_no_alert_and_spend_no_try(redis, own, new_sink, new_service):
    seen, proxy = set(), own(Proxy(redis.port))
    sink = new_sink(lambda post: 200 if post.body in seen else seen.add(post.body) or 422)
    service = new_service(
        http(sink),
        redis={"url": f"redis://127.0.0.1:{proxy.port}"},
        broker={"max_deliveries": 2},
        batch={"size": 10},
        flow={"window": 40},
        alerts={"consecutive_failures": 50},
    ).start()
    proxy.lose_replies_to(b'"stamps"', b'"passes"', b'"max_entry_bytes"', b'"serial"', times=3)
    redis.publish(make(n, ms=n) for n in range(100))
    redis.await_empty()
    assert sorted(sink.attempts()) == sorted(names(100)) and not redis.dead_reasons()
    assert sorted(sink.attempts("alert.")) == ["24", "34", "44", "49"] and proxy.lost == 12
    assert service.streaks() == {"des": 50}


def test_a_lost_group_and_an_emptied_redis_are_made_good(redis, new_sink, new_service):
    sink = new_sink(503)
    new_service(http(sink), broker={"max_deliveries": 999}).start()
    redis.publish(successes(5))
    eventually(lambda: len(sink.posts) > 10)
    redis.client.xgroup_destroy("logmq", "logmq")
    sink.answer = 200
    redis.await_empty()
    redis.client.flushall()
    redis.publish(successes(5, start=5))
    redis.await_empty()
    assert set(sink.attempts()) == names(10)


def test_a_full_redis_is_drained(redis, new_sink, new_service):
    sink = new_sink()
    redis.publish(make(n, data="x" * 5000) for n in range(1000))
    redis.client.config_set("maxmemory", 1)
    service = new_service(http(sink)).start()
    redis.await_empty()
    assert set(sink.attempts()) == names(1000)
    assert "short of room" in service.command("status")


def test_trimmed_entries_are_logged_and_acked(redis, new_sink, new_service):
    sink = new_sink(lambda post: HANG if post.attempts == ["0"] else 503)
    service = new_service(http(sink, timeout=600), broker={"max_deliveries": 999}).start()
    redis.publish(successes(2))
    eventually(lambda: len(sink.posts) > 3)
    service.close()
    redis.client.xtrim("logmq", maxlen=0, approximate=False)
    service.start()
    redis.await_empty()
    assert len(service.logged("entry_trimmed")) == 2


def test_a_locked_store_is_waited_out_and_then_refuses_one_entry(redis, new_sink, new_service):
    sink = new_sink()
    service = new_service(http(sink), broker=NO_SECOND_TRY).start()
    with contextlib.closing(sqlite3.connect(service.folder / "state/logs.sqlite")) as db:
        db.execute("BEGIN IMMEDIATE")
        redis.publish(successes(20))
        eventually(lambda: "locked" in service.report().outages.get("store", ""))
        assert not sink.posts and redis.length() == 20
        db.execute(
            "CREATE TRIGGER no BEFORE INSERT ON entries WHEN new.attempt_id = '19' "
            "BEGIN SELECT RAISE(ABORT, 'not this one'); END"
        )
        db.commit()
    redis.await_empty()
    assert set(sink.attempts()) == names(19)
    assert redis.dead_reasons() == ["the store refused the entry: not this one"]


def test_a_store_that_cannot_grow_is_waited_out(redis, new_service):
    service = new_service(broker=NO_SECOND_TRY).start()
    service.limit_file_size("batcher", 200_000)
    redis.publish(successes(2000))
    eventually(lambda: service.report().outages.get("store"))
    service.limit_file_size("batcher", None)
    redis.await_empty()
    assert (service.saved(), redis.dead_reasons()) == (2000, [])


def test_entries_owed_to_a_removed_sink_wait_as_dead_letters(redis, new_sink, new_service):
    sink = new_sink(503)
    service = new_service(
        http(sink, "old"), broker={"retry_backoff": 900, "retry_backoff_max": 900}
    )
    service.start()
    redis.publish(successes(3))
    eventually(lambda: service.report().depth.parked == {"old": 3})
    service.close()
    service.start().stop()
    assert len(sink.posts) == 3  # The backoff outlasts a kill.
    service.set(sinks=[])
    service.start()
    redis.await_empty()
    assert redis.dead_reasons() == ["sink old is no longer in the settings"] * 3

    sink.answer = 200
    service.reload(sinks=[http(sink, "old")])
    service.command("dlq", "replay", "--all")
    redis.await_empty()
    assert set(sink.attempts()) == names(3)
