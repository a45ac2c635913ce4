"""One widespread failure is one pair of events, whatever each partition sees of it."""

import pytest

from tests.support.entries import make, rounds
from tests.support.partitions import (
    await_finished,
    partition_of,
    publish_to_partitions,
    with_partitions,
)
from tests.support.service import MANY_TRIES, http
from tests.support.waiting import eventually

RULES = {"consecutive_failures": 3, "thresholds": [100], "auto_disable": True}


@pytest.fixture
def sink(new_sink):
    return new_sink()


@pytest.fixture
def service(new_service, sink):
    broker = {"partitions": 4, "order_wait": 30} | MANY_TRIES
    return new_service(http(sink, topics=["alert.*"], ordered=True), alerts=RULES, broker=broker)


def words(sink):
    return [event["topic"].rpartition(".")[2] for event in sink.events()]


def send(redis, service, entries):
    redis.publish(entries)
    await_finished(service)


@pytest.mark.parametrize("tenants", [12, 300])
@pytest.mark.parametrize("way", ["backlog", "main stream"])
def test_two_outages_are_two_pairs_and_count_against_no_one(redis, service, sink, tenants, way):
    entries = rounds("SS" + "F" * 8 + "SS", tenants) + rounds("SFFFFS", tenants, first=100)
    if way == "backlog":
        publish_to_partitions(redis.client, entries, 4)
        service.command("run", "--drain")
    else:
        send(redis, service.start(), entries)
    assert words(sink) == ["began", "ended"] * 2
    assert [event["data"]["attempt"]["status"] for event in sink.events()] == [
        "failed",
        "success",
    ] * 2
    assert {event["tenant_id"] for event in sink.events()} == {""}
    assert [alert["id"] for alert in reversed(service.json("alerts"))] == [
        e["id"] for e in sink.events()
    ]


def test_it_undoes_the_disablings_of_its_first_moments_in_every_partition(redis, service, sink):
    send(redis, service.start(), rounds("S", 30))
    early = [
        make(f"early-{t}-{n}", tenant=f"t{t}", ms=1000 + n) for t in range(7, 13) for n in range(3)
    ]
    assert len({partition_of(entry, 4) for entry in early}) > 1
    send(redis, service, early)
    assert words(sink).count("disabled") == 6
    send(redis, service, rounds("FF", 30, first=1))
    assert (words(sink)[-1], sink.events()[-1]["data"]["widespread"]["enabled"]) == ("began", 6)
    assert not redis.client.exists("{logmq}:logmq:disabled")
    assert service.command("status").startswith("widespread")


@pytest.mark.parametrize("count", [10, 60])
def test_tenants_that_fail_in_one_partition_are_judged_as_usual(redis, service, sink, count):
    entries = rounds("SSSSSS", 300)
    in_one = {e["attempt"]["tenant_id"]: None for e in entries if partition_of(e, 4) == 1}
    down = list(in_one)[:count]
    for entry in entries[300:]:
        if entry["attempt"]["tenant_id"] in down:
            entry["attempt"]["status"] = "failed"
    publish_to_partitions(redis.client, entries, 4)
    service.command("run", "--drain")
    assert sorted(words(sink)) == ["consecutive_failure"] * count + ["disabled"] * count


def test_endpoints_that_never_worked_set_nothing_off(redis, service, sink):
    send(redis, service.start(), rounds("FF", 30))
    assert words(sink) == []


def test_a_silence_delays_it_and_an_ordered_sink_that_was_down_gets_it_in_order(
    redis, service, sink
):
    service.start().command("silence", "add", "--all", "--for", "1h")
    send(redis, service, rounds("SFF", 30))
    assert words(sink) == [] and service.json("status")[0]["widespread"]
    service.command("silence", "remove", service.json("silence", "list")[0]["id"])
    sink.answer = 503
    redis.publish(rounds("FSS", 30, first=3))
    eventually(lambda: len(service.json("alerts")) == 2 and len(sink.posts) > 2)
    sink.answer = 204
    await_finished(service)
    assert words(sink) == ["began", "ended"]


def test_it_lasts_through_changes_of_the_number(redis, service, sink):
    for count, pattern, first in [(1, "SFF", 0), (3, "FFFF", 3), (2, "FFSS", 7), (4, "FFF", 99)]:
        send(redis, with_partitions(service, count).start(), rounds(pattern, 30, first))
        service.stop()
    send(redis, with_partitions(service, 1).start(), rounds("FFFSS", 30, first=102))
    assert words(sink) == ["began", "ended"] * 2


def test_a_partition_that_is_far_behind_is_waited_for_once(redis, new_service, new_sink):
    sink = new_sink()
    blocking = http(new_sink(503), "stuck", when_full="block", tenants=["stuck"])
    broker = {"partitions": 2, "order_wait": 1} | MANY_TRIES
    settings = {"alerts": RULES, "broker": broker, "flow": {"window": 40}, "batch": {"size": 20}}
    service = new_service(http(sink, topics=["alert.*"]), blocking, **settings).start()
    stuck = [make(f"s{n}", "success", tenant="stuck", ms=-1000) for n in range(2000)]
    publish_to_partitions(redis.client, stuck, 2)
    eventually(lambda: service.report().sinks[1].circuit_open and service.report().window.exhausted)
    others = [e for e in rounds("SFFFFFS", 60) if partition_of(e, 2) != partition_of(stuck[0], 2)]
    publish_to_partitions(redis.client, others, 2)
    eventually(lambda: words(sink) == ["began", "ended"])
    assert service.logged("partition_passed_over")[0]["late_partition"] == partition_of(stuck[0], 2)
