"""Sinks that fail or fall behind, batching, and the file sink."""

import json

import pytest

from tests.support.entries import names, successes
from tests.support.service import http
from tests.support.sink import HANG, Answer
from tests.support.waiting import eventually

SMALL = {"flow": {"window": 300}, "batch": {"size": 50}}
HOUR = 3600


@pytest.mark.parametrize(
    "answer", [503, HANG, Answer(200, after=2)], ids=["down", "hanging", "slow"]
)
def test_a_deferring_sink_holds_up_nothing_and_catches_up(redis, new_sink, new_service, answer):
    fine = new_sink()
    bad = new_sink(answer)
    sinks = http(fine), http(bad, "bad", concurrency=4, timeout=HOUR)
    service = new_service(*sinks, broker={"max_deliveries": 5}, **SMALL).start()
    redis.publish(successes(3000))
    eventually(lambda: len(fine.taken) == service.saved() == 3000)
    eventually(lambda: service.report().depth.parked.get("bad", 0) > 2500)
    assert len(bad.posts) < 200
    assert service.json("status")[0]["bottleneck"].startswith("sink bad")
    bad.answer = 200
    if answer is HANG:
        bad.hang_up()
    redis.await_empty()
    assert set(bad.attempts()) == names(3000) and len(fine.posts) == 3000
    assert not redis.dead_reasons()


def test_poison_entries_cannot_hold_the_circuit_open(redis, new_sink, new_service):
    sink = new_sink(lambda post: 500 if int(post.attempts[0]) < 40 else 200)
    service = new_service(http(sink), broker={"max_deliveries": 999}).start()
    redis.publish(successes(40))
    eventually(lambda: service.logged("circuit_opened"))
    redis.publish(successes(100, start=40))
    eventually(lambda: set(sink.attempts()) == names(100, start=40))


def test_block_stops_reading_and_goes_on_after_a_probe(redis, new_sink, new_service):
    sink = new_sink(503)
    service = new_service(http(sink, when_full="block", concurrency=5), **SMALL).start()
    redis.publish(successes(2000))
    eventually(lambda: (r := service.report()).window.exhausted and r.sinks[0].circuit_open)
    assert service.saved() < 500 and "block" in service.json("status")[0]["bottleneck"]
    sink.answer = 200
    redis.await_empty()
    assert sorted(sink.attempts()) == sorted(names(2000))


def test_drop_counts_every_event_that_it_loses(redis, new_sink, new_service):
    sink = new_sink(500)
    service = new_service(http(sink, when_full="drop", concurrency=5), **SMALL).start()
    redis.publish(successes(1000))
    redis.await_empty()
    assert service.report().sinks[0].dropped == service.saved() == 1000
    assert service.logged("events_dropped")[0]["reason"] == "circuit_open"

    sink.answer = 200
    fresh = iter(successes(5000, start=1000))
    eventually(lambda: redis.publish([next(fresh)]) and service.logged("circuit_closed"))
    redis.await_empty()
    eventually(lambda: len(sink.taken) + service.report().sinks[0].dropped == service.saved())


def test_retry_after_outlasts_the_backoff(redis, new_sink, new_service):
    sink = new_sink(Answer(429, header="Retry-After: 600"))
    service = new_service(http(sink)).start()
    redis.publish(successes(1))
    eventually(lambda: service.report().depth.parked)
    ((story,),) = (trace["sinks"] for trace in service.json("trace", "0"))
    assert (story["tries"], story["last_reply"]) == (0, "HTTP 429")
    assert 500 < story["next_try_in"] <= 600


def test_only_the_guilty_entry_of_a_refused_batch_spends_tries(redis, new_sink, new_service):
    sink = new_sink(lambda post: 400 if {"7", "150"} & set(post.attempts) else 200)
    new_service(http(sink, batch_lines=100), broker={"max_deliveries": 1}).start()
    redis.publish(successes(200))
    redis.await_empty()
    assert sorted(sink.attempts()) == sorted(names(200) - {"7", "150"})
    assert len(redis.dead_reasons()) == 2


@pytest.mark.parametrize("when_full", ["defer", "block"])
@pytest.mark.parametrize("flow", [{"window": 30}, {"window_bytes": 9000}], ids=["entries", "bytes"])
def test_an_exhausted_window_waits_for_no_timeout(redis, new_sink, new_service, flow, when_full):
    sink = new_sink()
    service = new_service(
        http(sink, batch_lines=1000, batch_timeout=HOUR, when_full=when_full),
        batch={"timeout": HOUR, "idle_timeout": 0},
        procs={"shards": 3, "delivery": 2},
        flow=flow,
    ).start()
    redis.publish(successes(1500))
    eventually(lambda: redis.length() < 40)
    assert f"flow.{next(iter(flow))}" in {line["setting"] for line in service.logged("limited")}
    service.stop()  # The last few may still be unread.
    assert redis.pending() == 0
    assert sorted(sink.attempts()) == sorted(names(1500 - redis.length()))


def test_a_file_sink_is_repaired_at_start_rotated_and_retried(redis, new_service, tmp_path):
    folder = tmp_path / "events"
    folder.mkdir()
    (folder / "out").write_bytes(b'{"id":"torn')
    sink = {"name": "audit", "type": "file", "path": str(folder / "out")}
    service = new_service(sink, broker={"max_deliveries": 999}).start()
    eventually(lambda: not (folder / "out").read_bytes())
    redis.publish(successes(100))
    redis.await_empty()

    rotated = folder.rename(tmp_path / "rotated")
    redis.publish(successes(5, start=100))
    assert "No such file" in eventually(lambda: service.logged("send_failed"))[0]["error"]
    folder.mkdir()
    redis.await_empty()
    for path, expected in ((rotated, names(100)), (folder, names(5, start=100))):
        events = map(json.loads, (path / "out").read_bytes().splitlines())
        assert sorted(event["data"]["attempt"]["id"] for event in events) == sorted(expected)


def test_entries_parked_for_a_removed_sink_wait_as_dead_letters(redis, new_sink, new_service):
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


def test_a_sink_that_refuses_everything_is_an_outage(redis, new_sink, new_service):
    sink = new_sink(400)
    service = new_service(http(sink, concurrency=10), broker={"max_deliveries": 2}).start()
    redis.publish(successes(1000))
    eventually(lambda: service.report().depth.parked.get("ops", 0) > 900)
    assert "is failing (HTTP 400)" in service.json("status")[0]["bottleneck"]
    sink.answer = 200
    redis.await_empty()
    assert len(sink.taken) > 950


def test_a_sink_with_nothing_to_send_is_not_blamed(redis, new_sink, new_service):
    sinks = http(new_sink(503), "a; b"), http(new_sink(503), "c"), http(new_sink())
    service = new_service(*sinks, broker={"max_deliveries": 1})
    redis.publish(successes(20))
    service.start()
    redis.await_empty()
    eventually(lambda: service.logged("circuit_opened") and service.report().sinks[0].failed)
    eventually(lambda: {sink.state for sink in service.report().sinks} == {"ok"})
    assert service.json("status")[0]["bottleneck"].startswith("none")
    assert [row["sinks"] for row in service.json("dlq", "list")] == [["a; b", "c"]] * 20
