"""Partitions on a Redis Cluster, whose servers fail one at a time."""

import signal

import pytest
import requests

from tests.support.cluster import RedisCluster, ask
from tests.support.entries import names, ndjson
from tests.support.flapping import RULES, flapping, raised
from tests.support.partitions import await_finished, partition_of, with_partitions
from tests.support.servers import RedisServer
from tests.support.service import http
from tests.support.waiting import eventually, spare_port


def send_directly(owners, entries):
    for number, owner in owners.items():
        owner.publish([e for e in entries if partition_of(e, 8) == number], f"logmq.{number}")


@pytest.mark.parametrize("has_main_stream", [False, True])
def test_a_silent_server_holds_up_only_its_own_partitions(
    own, new_sink, new_service, has_main_stream
):
    # No replica takes over, and the other servers go on.
    cluster = own(
        RedisCluster("cluster-replica-no-failover yes", "cluster-require-full-coverage no")
    )
    sink = new_sink()
    (entries, alerts) = flapping(4000)
    intake = f"127.0.0.1:{spare_port()}"
    settings = {"alerts": RULES | {"auto_disable": False}, "intake": {"http": intake}}
    service = new_service(
        http(sink), redis={"url": cluster.url}, broker={"partitions": 8}, **settings
    )
    service.start()
    main = cluster.owner()
    owners = {number: cluster.owner(f"logmq.{number}") for number in range(8)}
    silent = main if has_main_stream else next(s for s in owners.values() if s is not main)
    healthy = {number: owner for number, owner in owners.items() if owner is not silent}
    send_directly(owners, entries[:1000])
    await_finished(service)

    silent.process.send_signal(signal.SIGSTOP)
    flowing = [entry for entry in entries[1000:] if partition_of(entry, 8) in healthy]
    assert requests.post(f"http://{intake}/entries", ndjson(flowing[:500]), timeout=60).ok
    rest = [entry for entry in entries[1000:] if entry not in flowing[:500]]
    if has_main_stream:
        send_directly(healthy, rest)
    else:
        main.publish(rest)
    eventually(lambda: len(set(sink.attempts())) == 1000 + len(flowing))
    if not has_main_stream:
        (status,) = service.json("status")
        rows = status["partitions"]
        assert any(f"see Redis at 127.0.0.1:{silent.port}" in line for line in status["warnings"])
        assert not any("full-coverage" in line for line in status["warnings"])
        (silence,) = service.json("silence", "add", "--tenant", "other", "--for", "1h")
        service.command("silence", "remove", silence["id"])
        assert [row["problems"] == ["down"] for row in rows] == [n not in healthy for n in range(8)]
        service.close()
        service.start()

    silent.process.send_signal(signal.SIGCONT)
    if has_main_stream:
        eventually(lambda: cluster.owner() is main)
        send_directly({n: s for n, s in owners.items() if s is silent}, rest)
    eventually(lambda: set(sink.attempts()) == names(4000))
    await_finished(service)
    assert raised(sink) == alerts and not service.logged("child_died")
    history = service.json("alerts", "--topic", "consecutive_failure")
    assert len(history) == len(
        {event["id"] for event in sink.events() if "consec" in event["topic"]}
    )


def test_the_number_changes_across_servers_and_a_failover_is_followed(own, new_sink, new_service):
    cluster = own(RedisCluster())
    sink = new_sink()
    (entries, alerts) = flapping(3000)
    service = new_service(http(sink), redis={"url": cluster.url}, alerts=RULES)
    for number, count in enumerate([1, 8, 3]):
        with_partitions(service, count).start()
        service.command("publish", "-", stdin=ndjson(entries[number * 1000 :][:1000]))
        if count == 3:
            ask(cluster.replica("logmq.1"), "FAILOVER")
            eventually(
                lambda: 1 in [x.get("partition") for x in service.logged("redis_failed_over")]
            )
            await_finished(service)
        assert ("full-coverage no" in service.command("status")) == (count > 1)
        service.stop()
    assert raised(sink) == alerts and set(sink.attempts()) == names(3000)


def test_a_cluster_that_refuses_everything_for_one_slot_says_how_to_find_it(own, new_service):
    server = own(RedisServer("cluster-enabled yes", f"cluster-port {spare_port()}"))
    ask(server, "ADDSLOTSRANGE", 1, 16383)
    service = new_service(redis={"url": f"redis+cluster://127.0.0.1:{server.port}"})
    assert "`redis-cli --cluster check` names" in service.command("status", code=69)
