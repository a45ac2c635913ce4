"""A queue on another broker stays the durable copy, and spends none of its deliveries."""

import contextlib
import json
import os
import signal
import sqlite3
import time

import pytest

from tests.support.entries import make, names, realistic, successes
from tests.support.proxy import Relay
from tests.support.queues import RabbitServer
from tests.support.service import MANY_TRIES, http
from tests.support.sink import HANG, Answer
from tests.support.waiting import eventually


def finish(service, queue):
    """Stops the service. Returns how many messages that requeued, and how many are dead."""
    eventually(lambda: service.report().source.is_empty)
    service.stop()
    return queue.waiting(), queue.dead.waiting()


def test_a_queue_is_counted_and_drained_beside_the_stream(new_queue, redis, new_sink, new_service):
    queue = new_queue(deliveries=1)
    sink = new_sink()
    service = new_service(http(sink), source=queue.source)
    queue.publish([*successes(60), b"{", successes(1)[0]])
    redis.publish(successes(5, 60))
    (status,) = service.json("status")
    counted = 0 if queue.source.get("type") == "pubsub" else 62
    assert (status["backlog"], status["source"]["backlog"]) == (5 + counted, counted)
    service.command("run", "--drain")
    assert sorted(sink.attempts()) == sorted(names(65)) and service.saved() == 65
    assert (queue.waiting(), queue.dead.waiting(), len(redis.dead_reasons())) == (0, 0, 1)
    assert not redis.client.keys("*relayed")


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_rabbitmq_keeps_its_order_over_tls(rabbit, kind, new_sink, new_service):
    queue = rabbit.new_queue(kind)
    sink = new_sink()
    source = {"url": rabbit.url_at(rabbit.tls_port, "amqps"), "queue": queue.name}
    service = new_service(http(sink), source=source, alerts={"consecutive_failures": 2})
    assert "source.ca_file" in service.command("run", code=69)
    service.set(source=source | {"ca_file": rabbit.certificates.root})
    queue.publish(make(n, "failed" if n % 3 else "success", ms=n) for n in range(900))
    service.command("run", "--drain")
    assert len(sink.attempts("alert.destination.consecutive")) == 600 and not queue.waiting()


def test_what_is_in_flight_survives_an_emptied_redis(new_queue, redis, new_sink, new_service):
    queue = new_queue(deliveries=1)
    sink = new_sink(HANG)
    service = new_service(http(sink, timeout=600), source=queue.source).start()
    queue.publish(successes(30))
    eventually(lambda: len(sink.posts) == 30)
    sink.answer = 200
    redis.client.flushall()
    eventually(lambda: set(sink.attempts()) == names(30))
    assert finish(service, queue) == (0, 0)


def test_a_redelivery_is_not_acked_while_its_first_copy_is_unfinished(
    rabbit, redis, new_sink, new_service
):
    queue = rabbit.new_queue()
    sink = new_sink(HANG)
    service = new_service(http(sink, timeout=600), source=queue.source).start()
    queue.publish(successes(30))
    eventually(lambda: len(sink.posts) == 30)
    service.close()
    service.start()
    eventually(lambda: service.report().total("entries_acked") >= 60)  # each as a copy, twice
    eventually(lambda: service.report().source.held == 30)
    assert not service.report().total("source_acked")
    service.close()
    redis.client.flushall()
    sink.answer = 200
    service.start()
    eventually(lambda: set(sink.attempts()) == names(30))
    assert finish(service, queue) == (0, 0)


def test_a_working_copy_that_is_trimmed_away_is_made_again(rabbit, redis, new_sink, new_service):
    queue = rabbit.new_queue(deliveries=1)
    sink = new_sink(HANG)
    settings = {"source": queue.source, "flow": {"window": 10}, "batch": {"size": 10}}
    service = new_service(http(sink, timeout=600, when_full="block"), **settings).start()
    queue.publish(successes(20))
    eventually(lambda: len(sink.posts) == 10 and redis.length() == 20)
    sink.answer = 200
    redis.client.xtrim("logmq", 0, approximate=False)
    os.kill(service.pids("batcher")[0], signal.SIGKILL)
    eventually(lambda: set(sink.attempts()) == names(20))
    assert finish(service, queue) == (0, 0)


@pytest.mark.parametrize("new_queue", ["rabbit", "pubsub"], indirect=True)
def test_restarts_reloads_stops_and_failed_sends_spend_no_delivery(
    new_queue, new_sink, new_service
):
    queue = new_queue(deliveries=1)
    sink = new_sink(lambda post: Answer(200 if len(sink.posts) % 7 else 500, after=0.03))
    settings = {"source": queue.source, "flow": {"window": 200}, "batch": {"size": 100}}
    service = new_service(http(sink, concurrency=20), broker=MANY_TRIES, **settings).start()
    queue.publish(successes(4000))
    for step in ("shard", "reload", "stop", "collector", "stop"):
        enough = len(sink.taken) + 100
        eventually(lambda enough=enough: len(sink.taken) > enough)
        if step == "reload":
            service.reload(procs={"shards": 2})
        elif step == "stop":
            service.stop()
            service.start()
        else:
            os.kill(service.pids(step)[0], signal.SIGKILL)
            eventually(lambda: service.report().total("restarts"))
    eventually(lambda: queue.dead.waiting() or len(set(sink.attempts())) == 4000)
    assert finish(service, queue) == (0, 0) and not service.logged("child_killed")


def test_a_stop_with_a_hanging_sink_spends_no_delivery(new_queue, redis, new_sink, new_service):
    queue = new_queue(deliveries=1)
    sink = new_sink(HANG)
    blocking = http(sink, timeout=600, when_full="block")
    settings = {"flow": {"window": 10}, "batch": {"size": 10}, "shutdown_timeout": 3}
    service = new_service(blocking, source=queue.source, **settings).start()
    queue.publish(successes(20))
    eventually(lambda: service.report().source.held == 20)
    service.stop()
    assert (queue.waiting(), queue.dead.waiting(), redis.pending()) == (0, 0, 20)


@pytest.mark.parametrize("dependency", ["redis", "store"])
def test_in_an_outage_it_takes_nothing(own, rabbit, redis, dependency, new_sink, new_service):
    queue = rabbit.new_queue(deliveries=2)
    sink = new_sink()
    line = own(Relay(rabbit.port))
    source = queue.source | {"url": rabbit.url_at(line.port)}
    service = new_service(http(sink), source=source).start()
    eventually(lambda: service.report().source.is_taking)
    with contextlib.closing(sqlite3.connect(service.folder / "state/logs.sqlite")) as rival:
        redis.kill() if dependency == "redis" else rival.execute("BEGIN IMMEDIATE")
        queue.publish(successes(100))
        eventually(lambda: service.report().outages and not service.report().source.is_taking)
        for cuts in (1, 2, 3):
            line.cut()
            eventually(lambda cuts=cuts: len(source_outages(service, "outage_ended")) == cuts)
        assert queue.counts() == (100, 0)
    if dependency == "redis":
        redis.start()
    eventually(lambda: set(sink.attempts()) == names(100))
    assert finish(service, queue) == (0, 0)


def source_outages(service, event):
    return [line for line in service.logged(event) if line["dependency"] == "source"]


def test_a_missing_queue_stops_the_start_and_later_is_an_outage(new_queue, new_sink, new_service):
    queue = new_queue()
    sink = new_sink()
    service = new_service(http(sink), source=queue.source)
    queue.delete()
    said = service.command("run", code=69)
    assert queue.name in said and "does not create it" in said and "pass-0451" not in said
    queue.declare()
    service.start()
    queue.delete()
    eventually(lambda: "does not create it" in service.json("status")[0]["bottleneck"])
    queue.declare()
    queue.publish(successes(3))
    eventually(lambda: len(sink.taken) == 3 and not service.report().outages)


@pytest.mark.parametrize(
    ("wrong", "right", "remedy"),
    [("hunter2", "rabbit-pass-0451", "the user and password"), ("/none", "/", "the virtual host")],
)
def test_a_wrong_login_is_named(rabbit, new_service, wrong, right, remedy):
    url = wrong.join(rabbit.url.rsplit(right, 1))
    said = new_service(source={"url": url}).command("run", code=69)
    assert f"{remedy} in source.url" in said and "hunter2" not in said and said.count("\n") == 1


def test_a_silent_broker_is_an_outage(own, rabbit, new_service):
    line = own(Relay(rabbit.port))
    source = rabbit.new_queue().source | {"url": rabbit.url_at(line.port)}
    service = new_service(source=source).start()
    eventually(lambda: service.report().source.is_empty)
    line.mute()
    eventually(lambda: "does not answer" in service.report().outages.get("source", ""))
    service.stop()


def bounded(queue, max_bytes):
    return queue.source | {"max_waiting_bytes": max_bytes, "dead_letter_queue": queue.dead.name}


def test_past_the_bound_entries_without_an_alert_are_rejected(
    new_queue, redis, new_sink, new_service
):
    queue = new_queue()
    down = new_sink(503)
    well = new_sink()
    service = new_service(
        http(down, concurrency=10),
        http(well, "well"),
        source=bounded(queue, 60_000),
        alerts={"consecutive_failures": 1},
        broker=MANY_TRIES,
    ).start()
    queue.publish([*successes(200), make("alarming", to="other")])
    eventually(lambda: service.saved() == 201 and service.report().source.is_empty)
    rejected = queue.dead.take()
    assert len(rejected) == service.report().total("source_rejected")
    assert f"{len(rejected)} rejected" in service.command("status")
    assert len(set(rejected)) == 201 - redis.length()  # SQS may give a message to two polls.
    assert len(rejected) > 100 and b"alarming" not in b"".join(rejected)
    assert 50_000 < service.report().source.waiting_bytes < 90_000
    (trace,) = service.json("trace", json.loads(rejected[0])["attempt"]["id"])
    assert trace["state"] == "rejected" and service.logged("entries_rejected")

    queue.publish(rejected[:5])  # Too soon, so they are rejected again.
    eventually(lambda: queue.dead.waiting() >= 5 and service.report().source.is_empty)
    down.answer = 200
    redis.await_empty()
    queue.publish(rejected)
    eventually(lambda: len(down.attempts()) == 201 and not service.report().source.waiting_bytes)
    assert len(well.attempts()) == 201 and len(down.attempts("alert.")) == 1


@pytest.mark.parametrize(
    ("server", "source"),
    [
        ("sqs", {}),
        ("rabbit", {}),
        ("rabbit", {"dead_letter_queue": "missing"}),
        ("rabbit", {"dead_letter_queue": "{}.dlq", "when_full": "block"}),
    ],
)
def test_where_it_may_not_reject_it_stops_reading(request, server, source, new_sink, new_service):
    options = {"deliveries": None} if server == "sqs" else {}
    queue = request.getfixturevalue(server).new_queue(**options)
    source = {key: value.format(queue.name) for key, value in source.items()}
    sink = new_sink(503)
    source = queue.source | source | {"max_waiting_bytes": 10_000}
    service = new_service(http(sink), source=source, broker=MANY_TRIES).start()
    queue.publish(successes(30))
    eventually(lambda: "source.max_waiting_bytes" in service.json("status")[0]["bottleneck"])
    time.sleep(2.5)  # for a poll that was open
    queue.publish(successes(1, 30))
    eventually(lambda: service.report().source.backlog and not service.report().source.is_taking)
    sink.answer = 200
    eventually(lambda: set(sink.attempts()) == names(31))
    assert not service.report().total("source_rejected")


@pytest.mark.parametrize("status", ["bounced", "success"])
def test_past_the_bound_new_dead_letters_are_rejected(rabbit, redis, new_sink, new_service, status):
    """One that is refused twice is parked before it is a dead letter."""
    queue = rabbit.new_queue()
    source = {"max_waiting_bytes": 50_000, "when_full": "reject"}
    sink = http(new_sink(413))
    service = new_service(sink, source=queue.source | source, broker={"max_deliveries": 2}).start()
    queue.publish(make(n, status, data="x" * 5000) for n in range(100))
    eventually(lambda: len(redis.dead_reasons()) + queue.dead.waiting() == 100)
    assert 5 < len(redis.dead_reasons()) < 20 and service.logged("entries_rejected")
    service.command("dlq", "purge", service.json("dlq", "list")[0]["id"])
    left = sum(len(fields[b"body"]) + 500 for _, fields in redis.client.xrange("logmq:dead"))
    eventually(lambda: service.report().source.waiting_bytes == left)


@pytest.mark.parametrize("new_queue", ["rabbit", "pubsub"], indirect=True)
def test_dead_letters_that_it_may_not_reject_wait_at_the_source(new_queue, redis, new_service):
    queue = new_queue()
    source = queue.source | {"max_waiting_bytes": 50_000, "when_full": "block"}
    service = new_service(source=source).start()
    queue.publish(make(n, "bounced", data="x" * 5000) for n in range(25))
    eventually(lambda: "too many dead letters" in service.json("status")[0]["bottleneck"])
    service.stop()
    service.start()
    purged = []

    def purge():
        purged.extend(row["purged"] for row in service.json("dlq", "purge", "--all"))
        return sum(purged) == 25

    eventually(purge)
    assert max(purged) < 12 and finish(service, queue) == (0, 0)
    assert not service.logged("child_killed")


def test_a_slow_sink_outlasts_rabbitmqs_timeout_at_the_cost_of_one_delivery(
    own, redis, new_sink, new_service
):
    rabbit = own(RabbitServer("-rabbit channel_tick_interval 200", consumer_timeout=3000))
    queue = rabbit.new_queue(deliveries=2)
    sink = new_sink()
    settings = {"source": queue.source, "flow": {"window": 30}, "batch": {"size": 30}}
    queue.publish(successes(200))
    service = new_service(http(sink, when_full="block", rate_limit=3), **settings).start()
    eventually(lambda: len(sink.taken) > 35)
    assert service.logged("acked_early") and len(source_outages(service, "outage_began")) == 1
    assert queue.waiting() > 50  # Reading has stopped all the same.
    service.reload(sinks=[http(sink)])
    eventually(lambda: set(sink.attempts()) == names(200))
    assert finish(service, queue) == (0, 0) and len(sink.taken) == 200


@pytest.mark.parametrize("new_queue", ["rabbit", "pubsub"], indirect=True)
def test_a_source_is_bounded_in_bytes(new_queue, redis, new_sink, new_service):
    queue = new_queue(deliveries=1)
    sink = new_sink(HANG)
    blocking = http(sink, timeout=600, when_full="block")
    queue.publish(make(n, data="x" * 100_000) for n in range(100))
    service = new_service(blocking, source=queue.source, flow={"window_bytes": 10**6}).start()
    eventually(lambda: len(sink.posts) == 10 == service.report().source.held == redis.length())
    sink.answer = 200
    sink.hang_up()
    eventually(lambda: set(sink.attempts()) == names(100))
    assert finish(service, queue) == (0, 0)


def test_an_sqs_message_stays_invisible_while_it_is_held(sqs, new_sink, new_service):
    queue = sqs.new_queue(1, VisibilityTimeout="1")
    sink = new_sink(Answer(200, after=12))
    service = new_service(http(sink, timeout=60), source=queue.source).start()
    queue.publish(successes(15))
    eventually(lambda: len(sink.taken) == 15)
    assert finish(service, queue) == (0, 0) and len(sink.posts) == 15


def test_a_node_acks_what_another_has_settled(rabbit, postgres, new_sink, new_service):
    queue = rabbit.new_queue(deliveries=1)
    sink = new_sink()
    store = {"url": postgres.new_database()}
    taker = new_service(http(sink), source=queue.source, store=store).start()
    other = new_service(http(sink), store=store).start()
    eventually(lambda: queue.counts() == (0, 1))
    os.kill(batcher := taker.pids("batcher")[0], signal.SIGSTOP)
    queue.publish(realistic(200))
    eventually(lambda: taker.report().total("source_acked") == 200)
    with contextlib.suppress(ProcessLookupError):
        os.kill(batcher, signal.SIGCONT)
    assert finish(taker, queue) == (0, 0) and other.report().total("entries_acked") == 200


def test_status_warns_of_another_consumer(rabbit, new_service):
    queue = rabbit.new_queue()
    service = new_service(source=queue.source).start()
    eventually(lambda: queue.counts() == (0, 1))
    assert not service.json("status")[0]["warnings"]
    with rabbit.channel() as channel:
        channel.basic_consume(queue.name, print)
        assert "has 2 consumers" in service.command("status")
    assert queue.name in service.command("top")
