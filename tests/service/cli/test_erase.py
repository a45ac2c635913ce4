import os
import pty
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.entries import make, names, ndjson, successes, to_bytes
from tests.support.service import LOGMQ, MANY_TRIES, http
from tests.support.sink import HANG
from tests.support.waiting import eventually

GONE = "le*ver"
SECRET = "a-private-fact"


def leavers(count, start=1000):
    return [
        make(n, tenant=GONE, to=f"d{n % 3}", ms=n, data=SECRET * (n % 200), attempt_number=11)
        for n in range(start, start + count)
    ]


def erase(service):
    (result,) = service.json("tenants", "erase", GONE, "--yes")
    return result


def holding(service, text):
    files = [file for file in (service.folder / "state").rglob("*") if file.is_file()]
    return [file.name for file in files if text.encode() in file.read_bytes()]


def test_nothing_is_left_in_the_folder_of_a_running_service(new_sink, new_service):
    parked = new_sink(503)
    buffered = new_sink(503)
    sinks = [
        http(parked, "parked", ordered=True),
        http(
            buffered, "buffered", buffer="disk", ordered=True, redact=["tenant_id", "data.attempt"]
        ),
    ]
    alerts = {
        "consecutive_failures": 2,
        "auto_disable": True,
        "failing_for": 0.001,
        "failure_rate": 5,
    }
    service = new_service(*sinks, redis={}, broker=MANY_TRIES, alerts=alerts, procs={"shards": 2})
    service.start()
    entries = [*leavers(300), make("like", tenant="leaver"), *successes(200)]
    service.command("publish", "-", stdin=ndjson(entries))
    service.command("silence", "add", "--tenant", GONE, "--destination", "x", "--for", "1h")
    eventually(lambda: service.saved() == 501 and not service.report().window.held)
    assert {"logs.sqlite-wal", "buffered.sqlite-wal"} & {*holding(service, SECRET)}

    result = erase(service)
    assert (result["rows"], result["waiting_entries"], result["destinations"]) == (300, 300, 3)
    assert len(result["not_reached"]) == 1 and result["silences"] == 1 and result["alerts"] > 9
    assert holding(service, SECRET) == holding(service, GONE) == []
    parked.answer = 204
    buffered.answer = 204
    eventually(
        lambda: service.json("status")[0]["pending"] == service.json("buffer")[0]["events"] == 0
    )
    assert (
        set(parked.attempts()) == names(200) | {"like"} and len(buffered.events("attempt.")) == 201
    )
    assert service.json("dlq", "list") == [] and service.streaks() == {"des": 1}

    service.command("publish", "-", stdin=ndjson(leavers(1)))
    eventually(lambda: "1000" in parked.attempts() and len(buffered.events("attempt.")) == 202)
    service.stop()
    service.command("run", "--drain")
    assert service.saved() == 202


@pytest.mark.parametrize(
    "settings",
    [{}, {"when_full": "block"}, {"buffer": "disk"}, {"buffer": "disk", "buffer_reliable": False}],
    ids=str,
)
def test_events_that_wait_or_hang_in_delivery_are_not_sent(redis, new_sink, new_service, settings):
    sink = new_sink(HANG)
    service = new_service(
        http(sink, concurrency=4, timeout=600, **settings), broker=MANY_TRIES
    ).start()
    redis.publish([*leavers(50), *successes(50)])
    eventually(lambda: service.saved() == 100 and len(sink.posts) == 4)
    erase(service)
    sink.answer = 204
    sink.hang_up()
    eventually(lambda: set(sink.attempts()) >= names(50))
    service.stop()
    service.command("run", "--drain")
    assert set(sink.attempts("")) == names(50) and redis.dead_reasons() == []
    assert not [key for key in redis.client.scan_iter() if GONE.encode() in key]


def test_of_entries_that_wait_for_the_store_only_seven_batches_are_saved(redis, new_service, own):
    only_full = {"size": 100, "timeout": 60, "idle_timeout": 0}
    service = new_service(batch=only_full, flow={"window": 2000}).start()
    db = own(sqlite3.connect(service.folder / "state" / "logs.sqlite"))
    db.execute("BEGIN IMMEDIATE")
    redis.publish(leavers(1000))
    eventually(lambda: service.report().window.held == 1000)
    with ThreadPoolExecutor() as pool:
        erasing = pool.submit(erase, service)
        try:
            eventually(lambda: service.report().total("entries_erased") == 300)
        finally:
            db.rollback()
    assert (erasing.result()["rows"], service.saved()) == (700, 0)


def test_a_stopped_node_drops_its_buffered_events_at_its_start(redis, new_sink, new_service):
    sink = new_sink(503)
    stopped = new_service(http(sink, buffer="disk"), broker=MANY_TRIES).start()
    redis.publish([*leavers(2000), *successes(10)])
    redis.await_empty()
    stopped.stop()
    other = new_service()
    other.command("run", "--drain")
    erase(other)
    sink.answer = 204
    redis.publish(leavers(1, start=5000))
    stopped.command("run", "--drain")
    assert set(sink.attempts("")) == names(10) | {"5000"}


def test_dead_letters_and_a_buffer_without_a_sink_go_too(redis, new_sink, new_service):
    refusing = new_sink(413)
    down = new_sink(HANG)
    sinks = http(refusing, "a"), http(refusing, "b", buffer="disk", redact=["tenant_id", "data"])
    hanging = http(down, "c", buffer="disk", timeout=600)
    service = new_service(
        *sinks, hanging, broker={"max_deliveries": 1}, alerts={"retry_limit": 0}, shutdown_timeout=0
    )
    service.start()
    redis.publish([*leavers(1), to_bytes(leavers(1)[0])[:-9], make("stays")])
    eventually(lambda: len(redis.dead_reasons()) == 5)
    service.stop()
    service.set(sinks=list(sinks))
    result = erase(service)
    assert (result["dead_letters"], result["buffered_events"]) == (3, 1)
    assert {row["attempt_id"] for row in service.json("dlq", "list")} == {"stays"}
    assert len(redis.client.keys("*:r:*")) == 1 and holding(service, GONE) == []


def test_resent_events_leave_nothing_and_a_former_store_is_named(redis, new_sink, new_service):
    sink = new_sink()
    service = new_service(http(sink)).start()
    redis.publish(leavers(3))
    redis.await_empty()
    service.command("resend", "--sink", "ops")
    redis.await_empty()
    service.stop()
    assert "logs.sqlite" not in str(erase(service))
    assert not [key for key in redis.client.keys("*") if GONE.encode() in redis.client.dump(key)]
    service.set(store={"url": f"sqlite:///{service.folder}/new.sqlite"})
    service.command("run", "--drain")
    assert "logs.sqlite, which was the store" in str(erase(service))


def test_another_group_keeps_its_entries_and_logmq_drops_them(redis, new_service):
    service = new_service()
    service.command("run", "--drain")
    redis.client.xgroup_create("logmq", "theirs", 0)
    redis.publish([*leavers(3), *successes(2)])
    assert "3 of its entries" in erase(service)["not_reached"][0]
    service.command("run", "--drain")
    assert (service.saved(), redis.length()) == (2, 5)


def test_it_names_a_node_that_is_stuck_and_a_redis_that_is_down(redis, new_service):
    service = new_service().start()
    redis.publish(leavers(3))
    redis.await_empty()
    service.close()
    assert "what node" in erase(service)["not_reached"][0]
    redis.publish(leavers(3))
    service.command("run", "--drain")
    redis.kill()
    assert "run it again" in service.command("tenants", "erase", GONE, "--yes", code=69)
    assert service.saved() == 0


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", 0), (b"\n", 3), (None, 3)])
def test_it_asks_first(redis, new_service, answer, left):
    redis.publish(leavers(3))
    (service := new_service()).command("run", "--drain")
    if answer is None:
        assert "--yes" in service.command("tenants", "erase", GONE, stdin=b"y\n", code=1)
    else:
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        subprocess.run([*LOGMQ, "tenants", "erase", GONE], env=service.env, stdin=theirs)
        os.close(ours)
        os.close(theirs)
    assert service.saved() == left


def test_it_finds_malformed_dead_letters_and_names_what_it_cannot_tell(
    redis, new_sink, new_service
):
    pager = http(new_sink(), "pager", format="pagerduty", routing_key="k" * 32)
    service = new_service(pager, alerts={"consecutive_failures": 1})
    whole = to_bytes(make(1))
    own = [whole[:-9], b"[%b]" % whole, to_bytes({"destination": {"tenant_id": "acme"}})]
    other = make(2, "bounced", tenant="other", data={"tenant_id": "acme"})
    redis.publish([*own, other, b"\xff\xfe", make(3)])
    redis.client.xadd("logmq", {"entry": whole})
    service.command("run", "--drain")
    (said,) = service.json("tenants", "erase", "acme", "--yes")
    assert (said["dead_letters"], len(redis.dead_reasons())) == (4, 2)
    assert "1 unreadable dead letter," in str(said) and "1 open incident at" in str(said)
