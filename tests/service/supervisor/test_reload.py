import signal

from tests.support.entries import make, names, successes
from tests.support.service import http
from tests.support.sink import Answer
from tests.support.waiting import eventually


def test_reloads_under_load_keep_order_and_repeat_nothing(redis, new_sink, new_service):
    first = new_sink(Answer(200, after=0.05))
    second = new_sink(Answer(200, after=0.05))
    service = new_service(http(first, concurrency=40), flow={"window": 120}, batch={"size": 10})
    redis.publish(
        make(n, to=f"d{n % 20}") for n in range(2000)
    )  # All at one time: arrival decides.
    service.start()
    eventually(lambda: first.taken)
    service.reload(procs={"shards": 3, "delivery": 2})
    assert (len(service.pids("shard")), len(service.pids("delivery"))) == (3, 2)
    service.reload(procs={"shards": 2}, sinks=[http(second, concurrency=40)])
    redis.await_empty()
    assert sorted(first.attempts() + second.attempts()) == sorted(names(2000)) and second.taken
    alerted = sorted(map(int, first.attempts("alert.") + second.attempts("alert.")))
    assert alerted == [(streak - 1) * 20 + d for streak in (50, 70, 90, 100) for d in range(20)]


def test_a_reload_takes_new_rules_keeps_old_for_bad_and_names_what_needs_a_restart(
    redis, new_service
):
    service = new_service().start()
    service.reload(alerts={"consecutive_failures": 1}, broker={"stream": "other"})
    assert service.logged("restart_needed")[0]["settings"] == ["broker.stream"]
    settings = service.settings
    assert "broker.stream" in service.report().warnings[0]
    service.set(alerts={"consecutive_failures": -1})
    service.process.send_signal(signal.SIGHUP)
    refusal = eventually(lambda: service.logged("reload_refused"))[0]
    assert "alerts.consecutive_failures" in refusal["error"]
    assert "reload was refused" in service.report(settings).warnings[0]
    redis.publish([make(1)])
    assert eventually(lambda: service.logged("alert"))[0]["attempt_id"] == "1"


CANNOT_OPEN = """
from procs.stages import delivery
original = delivery.GuardedTransport
delivery.GuardedTransport = lambda sink, *rest: 1 / (sink.name != "new") and original(sink, *rest)
"""


def test_settings_that_the_stages_cannot_start_with_are_taken_back(redis, new_sink, new_service):
    sink = new_sink()
    service = new_service(http(sink)).start(patch=CANNOT_OPEN)
    service.set(sinks=[http(sink), http(sink, "new")])
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: service.logged("child_died"))
    redis.publish(successes(20))
    redis.await_empty()
    assert sorted(sink.attempts()) == sorted(names(20)) and not redis.dead_reasons()
    assert "ZeroDivisionError" in str(service.json("status")[0]["warnings"])
    service.reload(sinks=[http(sink)])
    assert not service.report().warnings
