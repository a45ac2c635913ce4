"""Senders may go on adding to the streams of partitions that are no more."""

import contextlib

import pytest

from pipeline.broker.layout.former import empty_former
from pipeline.broker.layout.moving import Mover
from procs.runtime.node import connect
from tests.support.cluster import RedisCluster
from tests.support.entries import names, successes
from tests.support.partitions import (
    STREAMS,
    add_another_group,
    leavers,
    publish_to_partitions,
    with_partitions,
)
from tests.support.service import http
from tests.support.waiting import eventually


def lowered(service, count=1):
    service.command("run", "--drain")
    with_partitions(service, count).command("run", "--drain")
    return service


@pytest.mark.parametrize("count", [1, 2])
def test_a_sender_that_keeps_the_old_number_loses_nothing(redis, new_service, count):
    service = new_service(broker={"partitions": 4})
    service.command("run", "--drain")
    with_partitions(service, count).start()
    publish_to_partitions(redis.client, successes(100), 4)
    eventually(lambda: service.saved() == 100)


def test_a_former_partition_keeps_for_another_group_what_it_never_sends_again(
    redis, new_sink, new_service
):
    sink = new_sink()
    add_another_group(redis)
    service = new_service(http(sink), broker={"partitions": 4, "dedup_ttl": 0.01})
    publish_to_partitions(redis.client, successes(100), 4)
    service.command("run", "--drain")
    with_partitions(service, 1).start()
    for start in (100, 200):
        publish_to_partitions(redis.client, successes(100, start=start), 4)
        eventually(lambda n=start: set(sink.attempts()) == names(n + 100))
    assert sum(map(redis.client.xlen, STREAMS[1:])) == 300
    for stream in STREAMS:
        redis.client.xreadgroup("audit", "auditor", {stream: ">"}, noack=True)
    eventually(lambda: not any(map(redis.client.xlen, STREAMS)) and not redis.client.keys("*:kept"))
    assert len(sink.attempts()) == 300


@pytest.mark.parametrize("count", [1, 2])
def test_status_counts_and_a_drain_takes_what_waits_on_former_partitions(redis, new_service, count):
    service = lowered(new_service(broker={"partitions": 4}), count)
    # This is more than a node would move before it saw the other streams empty.
    redis.publish(successes(20_000), "logmq.3")
    (status,) = service.json("status")
    warning = "the former partition 3 is still in use, with 20,000 unread"
    assert status["backlog"] == 20_000 and warning in " ".join(status["warnings"])
    service.command("run", "--drain")
    assert service.saved() == 20_000 and not any(map(redis.client.xlen, STREAMS))
    assert "the former" not in service.command("status")


def test_former_partitions_are_remembered_for_as_long_as_one_is_in_use(redis, new_service):
    service = lowered(new_service(broker={"partitions": 4}))
    (key,) = redis.client.keys("*former_partitions")
    redis.client.expire(key, 3600)
    service.command("run", "--drain")
    assert redis.client.ttl(key) <= 3600
    redis.publish(successes(1), "logmq.0")
    service.command("run", "--drain")
    assert redis.client.ttl(key) > 29 * 86400 and redis.client.get(key) == b"4"


def test_a_former_partition_that_is_down_is_named_and_the_rest_is_erased(own, new_service):
    cluster = own(
        RedisCluster("cluster-replica-no-failover yes", "cluster-require-full-coverage no")
    )
    service = lowered(new_service(redis={"url": cluster.url}, broker={"partitions": 4}))
    main = cluster.owner()
    main.publish(leavers(10))
    next(owner for owner in map(cluster.owner, STREAMS) if owner is not main).process.kill()
    (warning,) = (line for line in service.json("status")[0]["warnings"] if "the former" in line)
    assert "down, and left out of the counts" in warning
    assert "run it again" in service.command("tenants", "erase", "leaver", "--yes", code=69)
    assert main.length() == 0
    service.command("run", "--drain", code=69)


@pytest.mark.parametrize("has_other_group", [False, True])
def test_erasing_reaches_former_partitions(redis, new_sink, new_service, has_other_group):
    if has_other_group:
        add_another_group(redis)
    sink = new_sink()
    service = lowered(new_service(http(sink), broker={"partitions": 4}))
    publish_to_partitions(redis.client, [*successes(30), *leavers(20, start=100)], 4)
    (result,) = service.json("tenants", "erase", "leaver", "--yes")
    is_named = any(place.startswith("20 of its entries") for place in result["not_reached"])
    assert (result["waiting_entries"], is_named) == ((0, True) if has_other_group else (20, False))
    service.command("run", "--drain")
    assert service.saved() == 30 and set(sink.attempts()) == names(30)


@pytest.mark.parametrize("others_count", [1, 4])
def test_two_services_on_one_stream_leave_nothing_on_former_partitions(
    redis, new_service, others_count
):
    one, other = (new_service(broker={"partitions": 4, "group": name}) for name in "ab")
    for service in (one, other):
        service.command("run", "--drain")
    publish_to_partitions(redis.client, successes(100), 4)
    with_partitions(one, 1).start()
    with_partitions(other, others_count).start()
    publish_to_partitions(redis.client, successes(100, start=100), 4)
    eventually(lambda: one.saved() == other.saved() == 200)
    eventually(lambda: not any(map(redis.client.xlen, STREAMS)) and not redis.client.keys("*:kept"))


def test_a_former_partition_that_lacks_logmqs_group_is_read_past_too(redis, new_service):
    service = lowered(new_service(broker={"partitions": 4}))
    redis.client.xgroup_create("logmq.3", "audit", mkstream=True)
    ids = redis.publish(successes(10), "logmq.3")
    service.command("run", "--drain")
    read = {g["name"]: g["last-delivered-id"] for g in redis.client.xinfo_groups("logmq.3")}
    assert read[b"logmq"] == ids[-1] and service.json("status")[0]["backlog"] == 0


def test_an_earlier_page_whose_move_was_undone_is_not_passed_over(redis, new_service):
    add_another_group(redis)
    service = lowered(new_service(broker={"partitions": 4}))
    ids = redis.publish(successes(10), "logmq.3")
    with contextlib.closing(connect(service.settings, "node")) as broker:
        list(Mover(broker.at(3)).move_messages(ids[5]))
        assert redis.length() == 5
        list(empty_former(broker.at(3)))
        assert redis.length() == 10
