import json

import pytest

from tests.support.entries import names, successes
from tests.support.service import MANY_TRIES, http
from tests.support.sink import HANG
from tests.support.waiting import eventually

NAME = 'ops/"eu" %1'


def on_disk(sink, **settings):
    return http(sink, NAME, buffer="disk", **settings)


def test_a_reliable_buffer_survives_a_kill_follows_its_name_and_shrinks(
    redis, new_sink, new_service
):
    old = new_sink(503)
    new = new_sink()
    service = new_service(on_disk(old), broker=MANY_TRIES).start()
    redis.publish(successes(3000))
    redis.await_empty()
    assert service.json("trace", "7")[0]["sinks"][0]["state"] == "buffered"
    service.close()
    exported = map(json.loads, service.command("buffer", "export", NAME).splitlines())
    assert {event["data"]["attempt"]["id"] for event in exported} == names(3000)

    service.set(sinks=[on_disk(new, batch_lines=100)], procs={"delivery": 3})
    service.start()
    eventually(lambda: len(new.attempts()) == 3000)
    assert set(new.attempts()) == names(3000) and max(len(post.events) for post in new.taken) == 100
    eventually(lambda: service.json("buffer")[0]["bytes"] < 100_000)


@pytest.mark.parametrize("answer", [503, HANG], ids=["down", "hanging"])
def test_a_fast_buffer_survives_a_clean_stop(redis, new_sink, new_service, answer):
    sink = new_sink(answer)
    settings = on_disk(sink, buffer_reliable=False, timeout=600, concurrency=10)
    service = new_service(settings, flow={"window": 400}, shutdown_timeout=1).start()
    redis.publish(successes(1000))
    redis.await_empty()
    service.stop()
    assert service.json("buffer", "list")[0]["events"] == 1000
    sink.answer = 200
    service.command("run", "--drain")
    assert sorted(sink.attempts()) == sorted(names(1000))


def test_a_drain_waits_for_a_buffer_that_cannot_be_opened(redis, new_sink, new_service):
    sink = new_sink(503)
    service = new_service(on_disk(sink), broker=MANY_TRIES).start()
    redis.publish(successes(5))
    redis.await_empty()
    service.stop()
    (file,) = (service.folder / "state" / "buffers").glob("*.sqlite")
    away = file.rename(service.folder / "away")
    file.symlink_to(service.folder)
    sink.answer = 200
    service.start(flags=["--drain"])
    eventually(lambda: (report := service.report()).uptime > 3 and report.outages)
    (state,) = service.report().sinks
    assert (state.buffered, state.buffer_full, state.buffer_uncounted) == (0, False, True)
    assert state.state == "buffer down" and " 0+ " in service.command("status")
    assert [buffer["state"] for buffer in service.json("buffer")] == ["unreadable"]
    redis.publish(successes(1, start=5))
    eventually(lambda: service.report().sinks[0].buffer_full)
    (status,) = service.json("status")
    assert "unable to open" in status["bottleneck"] and status["setting"] is None
    away.replace(file)
    assert service.process.wait() == 0 and set(sink.attempts()) == names(6)


@pytest.mark.parametrize("when_full", ["defer", "block", "drop"])
@pytest.mark.parametrize("limit", ["buffer_bytes", "disk"])
def test_a_full_buffer_falls_back_on_when_full(redis, new_sink, new_service, when_full, limit):
    sink = new_sink(503)
    size = {"buffer_bytes": 200_000} if limit == "buffer_bytes" else {}
    settings = on_disk(sink, when_full=when_full, **size)
    service = new_service(settings, flow={"window": 200}, broker=MANY_TRIES).start()
    if limit == "disk":
        service.limit_file_size("delivery", 300_000)
    redis.publish(successes(1500))
    eventually(lambda: service.report().sinks[0].buffer_full)
    if when_full == "block":
        assert service.saved() < 1500
    else:
        eventually(lambda: service.saved() == 1500)
    service.limit_file_size("delivery", None)
    sink.answer = 200
    redis.await_empty()
    dropped = service.report().sinks[0].dropped
    eventually(lambda: len(set(sink.attempts())) == 1500 - dropped)
    assert (dropped > 0) == (when_full == "drop")


def test_a_spent_event_is_a_dead_letter_and_replays_alone(redis, new_sink, new_service):
    picky = new_sink(lambda post: 422 if post.attempts == ["1"] else 200)
    other = new_sink()
    service = new_service(on_disk(picky), http(other), broker={"max_deliveries": 2}).start()
    redis.publish(successes(3))
    (dead_letter,) = eventually(lambda: service.json("dlq", "list"))
    assert (dead_letter["sink"], dead_letter["attempt_id"]) == (NAME, "1")
    assert "2 tries" in dead_letter["reason"]
    eventually(lambda: service.json("buffer")[0]["events"] == 0)

    picky.answer = 200
    service.command("dlq", "replay", "--all")
    eventually(lambda: len(picky.taken) == 3)
    redis.await_empty()
    assert {post.body for post in picky.taken} == {post.body for post in other.taken}
    assert len(other.posts) == service.saved() == 3


def test_trace_does_not_call_a_spent_event_done(redis, new_sink, new_service):
    sinks = on_disk(new_sink(422)), http(new_sink(422), "direct")  # Its nack records both.
    service = new_service(*sinks, broker={"max_deliveries": 2}).start()
    redis.publish(successes(1))
    eventually(lambda: len(service.json("dlq", "list")) == 2)
    eventually(lambda: service.json("buffer")[0]["events"] == 0)
    (story,) = service.json("trace", "0")
    assert {sink["sink"]: sink["state"] for sink in story["sinks"]} == {"direct": "given up"}
    assert NAME in [dead_letter["sink"] for dead_letter in story["dead_letters"]]


def test_orphaned_and_damaged_buffers_are_reported_and_kept(redis, new_sink, new_service):
    sink = new_sink(503)
    service = new_service(on_disk(sink), broker=MANY_TRIES).start()
    redis.publish(successes(300))
    redis.await_empty()
    service.reload(sinks=[])
    assert service.logged("buffer_orphaned") and "300 events" in service.command("status")
    service.stop()

    (path,) = (service.folder / "state/buffers").glob("*.sqlite")
    damaged = path.read_bytes()[:40_960] + b"\xff" * 40_960 + path.read_bytes()[81_920:]
    path.write_bytes(damaged)
    sink.answer = 200
    service.set(sinks=[on_disk(sink)])
    service.start()
    eventually(lambda: service.logged("buffer_damaged"))
    redis.publish(successes(1, start=300))
    eventually(lambda: "300" in sink.attempts())
    (kept,) = (buffer for buffer in service.json("buffer") if buffer["state"] == "damaged")
    assert kept["bytes"] >= len(damaged) and "damaged" in service.command("status")
