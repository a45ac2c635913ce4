"""What differs when the source or a sink is Pub/Sub. test_source.py has what all sources share."""

import contextlib
import json
import os
import signal
import sqlite3
import time

import pytest
from grpc import StatusCode

from tests.support.entries import make, names, successes
from tests.support.pubsub_gate import SECRET, SUBSCRIBER, Refusal
from tests.support.service import MANY_TRIES, http
from tests.support.sink import Answer
from tests.support.waiting import eventually


@pytest.fixture
def queue(pubsub):
    return pubsub.new_queue()


def test_with_only_the_subscriber_role_it_drains_and_status_explains_the_backlog(
    pubsub_gate, queue, redis, new_sink, new_service
):
    pubsub_gate.allowed = SUBSCRIBER
    sink = new_sink()
    service = new_service(http(sink), source=queue.source | pubsub_gate.settings)
    queue.publish([*successes(600), b"{"])
    assert "Pub/Sub does not tell a subscriber its backlog" in service.command("status")
    service.command("run", "--drain")
    assert sorted(sink.attempts()) == sorted(names(600)) and len(redis.dead_reasons()) == 1
    assert not queue.waiting() and set(queue.deliveries()) == {1}
    service.start()
    assert "Pub/Sub does not tell a subscriber its backlog" in service.command("status")
    (status,) = service.json("status")
    assert not (status["source"]["is_counted"] or status["warnings"] or status["outages"])


def test_only_the_processes_that_use_the_client_load_it(pubsub, queue, new_service):
    events = pubsub.new_queue()
    service = new_service(events.source | {"name": "bus"}, source=queue.source).start()
    queue.publish(successes(3))
    eventually(lambda: events.waiting() == 3)
    has_client = {
        process.pid
        for process in service.processes()
        if any("cygrpc" in mapped.path for mapped in process.memory_maps())
    }
    assert has_client == {*service.pids("source"), *service.pids("delivery")}


def test_the_client_writes_nothing_of_its_own_to_the_log(pubsub_gate, queue, redis, new_service):
    untrusted = queue.source | pubsub_gate.settings | {"ca_file": ""}
    service = new_service(source=untrusted)
    del service.env["GRPC_VERBOSITY"]
    said = service.command("run", code=69)
    assert "ca_file" in said and said.count("\n") == 1
    service.set(source={}, sinks=[untrusted | {"name": "bus"}])
    service.start()
    redis.publish(successes(1))
    eventually(lambda: "ca_file" in service.command("status"))
    service.stop()
    assert len(service.logged()) == service.log_file.read_text().count("\n")


def test_a_message_outlasts_its_deadline_and_its_first_extension(queue, new_sink, new_service):
    sink = new_sink(Answer(200, after=35))
    service = new_service(http(sink, timeout=120), source=queue.source).start()
    queue.publish(successes(15))
    eventually(lambda: len(sink.taken) == 15 and not queue.waiting(), 120)
    assert set(queue.deliveries()) == {1} and len(sink.posts) == 15
    assert not service.logged("acked_early")


@pytest.mark.parametrize("dependency", ["redis", "store"])
def test_in_an_outage_it_pulls_nothing(queue, redis, dependency, new_sink, new_service):
    sink = new_sink()
    service = new_service(http(sink), source=queue.source).start()
    eventually(lambda: service.report().source.is_taking)
    with contextlib.closing(sqlite3.connect(service.folder / "state/logs.sqlite")) as rival:
        redis.kill() if dependency == "redis" else rival.execute("BEGIN IMMEDIATE")
        queue.publish(successes(10))
        eventually(lambda: service.report().outages and not service.report().source.is_taking)
        time.sleep(2)  # The pulls that were open end.
        queue.publish(successes(10, 10))
        time.sleep(11)  # The subscription's own deadline passes.
        assert not any(queue.deliveries()[10:])
    if dependency == "redis":
        redis.start()
    eventually(lambda: set(sink.attempts()) == names(20) and not queue.waiting())
    assert set(queue.deliveries()) == {1}


def test_a_killed_source_loses_nothing_and_spends_one_delivery(queue, new_sink, new_service):
    sink = new_sink(Answer(200, after=3))
    service = new_service(http(sink, timeout=60), source=queue.source).start()
    queue.publish(successes(10))
    eventually(lambda: service.report().source.held == 10)
    os.kill(service.pids("source")[0], signal.SIGKILL)
    eventually(lambda: not queue.waiting(), 120)
    assert sorted(sink.attempts()) == sorted(names(10)) and max(queue.deliveries()) <= 2


def test_if_the_dead_letter_topic_loses_its_subscription_it_pauses_and_says_why(
    queue, new_sink, new_service
):
    sink = new_sink(503)
    source = queue.source | {"max_waiting_bytes": 10_000}
    service = new_service(http(sink), source=source, broker=MANY_TRIES).start()
    eventually(lambda: service.report().source.is_empty)
    queue.dead.unsubscribe()
    queue.publish(successes(60))
    eventually(lambda: "source.max_waiting_bytes" in service.json("status")[0]["bottleneck"])
    assert f"{queue.dead.name} has no subscription" in service.command("status")
    sink.answer = 200
    eventually(lambda: set(sink.attempts()) == names(60) and not queue.waiting())
    assert not service.report().total("source_rejected") and set(queue.deliveries()) == {1}


def test_a_sink_that_is_throttled_or_denied_stops_no_saving(pubsub_gate, queue, redis, new_service):
    def refuse(code, text):
        def before(method, request):
            raise Refusal(code, text)

        pubsub_gate.before = before

    refuse(StatusCode.RESOURCE_EXHAUSTED, "Quota exceeded")
    sink = queue.source | pubsub_gate.settings | {"name": "bus"}
    service = new_service(sink, broker=MANY_TRIES).start()
    redis.publish(make(n, "success") for n in range(200))
    eventually(lambda: service.saved() == 200 and "Quota exceeded" in service.command("status"))
    refuse(StatusCode.PERMISSION_DENIED, "User not authorized.")
    eventually(lambda: "grant roles/pubsub.publisher" in service.command("status"))
    pubsub_gate.before = lambda method, request: None
    redis.await_empty()
    assert {json.loads(body)["data"]["attempt"]["id"] for body in queue.take()} == names(200)
    assert "published" in service.command("sinks", "test", "bus")
    assert SECRET not in service.log_file.read_text() + service.command("check")
