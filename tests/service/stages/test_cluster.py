"""Redis Cluster, as its slots move and its primaries fail."""

import signal

import pytest

from pipeline.broker.connection import Broker
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.errors import OutageError
from tests.support.cluster import RedisCluster, ask
from tests.support.entries import make, names, ndjson, successes
from tests.support.flapping import RULES, flapping, raised
from tests.support.service import http
from tests.support.sink import Answer
from tests.support.waiting import eventually


@pytest.fixture
def cluster(own):
    return own(RedisCluster())


def test_a_slot_that_moves_pauses_the_stream_and_changes_no_alert(cluster, new_sink, new_service):
    sink = new_sink(Answer(200, after=0.02))
    (entries, alerts) = flapping(3000)
    settings = {"redis": {"url": cluster.url}, "alerts": RULES, "flow": {"window": 300}}
    nodes = [new_service(http(sink, concurrency=20), **settings).start() for _ in range(2)]
    first = cluster.owner()
    first.publish([b"{"])
    nodes[0].command("publish", "-", stdin=ndjson(entries))
    eventually(lambda: len(sink.taken) > 300)
    with cluster.moving():
        eventually(lambda: all("is moving" in str(n.logged("outage_began")) for n in nodes))
        assert "is moving" in nodes[0].command("publish", "-", stdin=ndjson(entries), code=69)
        assert len(set(sink.attempts())) < 3000
    cluster.owner().await_empty()
    assert raised(sink) == alerts and sorted(sink.attempts()) == sorted(names(3000))
    assert not first.client.keys() and cluster.owner().client.xlen("{logmq}:dead") == 1
    assert len(nodes[1].json("dlq", "list")) == 1
    assert not any(n.logged("child_died") + n.logged("node_passed_over") for n in nodes)


@pytest.mark.parametrize("fault", ["killed", "silent", "planned"])
def test_a_clusters_failover_is_followed(cluster, new_sink, new_service, fault):
    sink = new_sink(503)
    old = cluster.owner()
    settings = {"redis": {"url": f"redis+cluster://127.0.0.1:{old.port}"}}
    service = new_service(http(sink), broker={"max_deliveries": 999}, **settings).start()
    old.publish(successes(300))
    eventually(lambda: service.report().total("entries_judged") == 300 and sink.posts)
    new = cluster.replica()
    if fault == "planned":
        ask(new, "FAILOVER")
    else:
        old.process.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    eventually(lambda: service.logged("redis_failed_over"))
    sink.answer = 200
    new.publish(successes(100, start=300))
    new.await_empty()
    service.reload()  # New stages find the cluster, though the one server in the URL is gone.
    new.publish(successes(1, start=400))
    new.await_empty()
    assert set(sink.attempts()) == names(401) and not service.logged("child_died")


def test_a_source_follows_a_clusters_failover(cluster, rabbit, new_service):
    # A message that is published just as the source pauses uses up one delivery.
    queue = rabbit.new_queue(deliveries=2)
    service = new_service(redis={"url": cluster.url}, source=queue.source).start()
    queue.publish(successes(50))
    eventually(lambda: service.report().total("source_acked") == 50)
    ask(cluster.replica(), "FAILOVER")
    queue.publish(successes(50, start=50))
    eventually(lambda: service.logged("redis_failed_over"))
    eventually(lambda: service.report().total("source_acked") == 100)
    assert service.saved() == 100 and not service.logged("child_died")


def test_streams_spread_over_a_cluster_and_a_wrong_url_is_named(cluster, redis, new_service):
    streams = "a", "b", "eu:{c}"
    assert len({cluster.owner(stream) for stream in streams}) == 3
    for stream in streams:
        service = new_service(redis={"url": cluster.url}, broker={"stream": stream})
        cluster.owner(stream).publish([b"{", *successes(3)], stream)
        service.command("run", "--drain")
        assert (service.saved(), len(service.json("dlq", "list"))) == (3, 1)
    for server in cluster.servers[:3]:
        said = new_service(redis={"url": server.url}).command("run", code=69)
        assert "write redis.url as redis+cluster://" in said
    said = new_service(redis={"url": f"redis+cluster://127.0.0.1:{redis.port}"})
    assert "it is not a cluster" in said.command("run", code=69)
    for server in cluster.servers:
        server.client.execute_command("ACL SETUSER default -cluster|slots")
    assert "cluster|slots" in service.command("run", code=69)


def test_an_idle_stage_does_not_write_to_a_replaced_primary_that_wakes(
    cluster, new_sink, new_service
):
    sink = new_sink()
    old = cluster.owner()
    service = new_service(http(sink), redis={"url": cluster.url}).start()
    old.publish([make(n, ms=n) for n in range(10)])
    old.await_empty()
    new = cluster.replica()
    old.process.send_signal(signal.SIGSTOP)
    eventually(lambda: service.logged("redis_failed_over"))
    new.publish([make(n, ms=n) for n in range(10, 20)])
    eventually(lambda: service.saved() == 20)
    old.process.send_signal(signal.SIGCONT)
    new.await_empty()
    assert sorted(sink.attempts()) == sorted(names(20))
    assert [row["failures"] for row in service.json("destinations", "list")] == [20]


def test_a_slot_that_has_moved_is_an_outage_of_one_call(own, cluster):
    broker = own(Broker(RedisSettings(url=cluster.url), BrokerSettings()))
    with broker.commands() as client:
        client.xadd("logmq", {"body": "{}"})
        with cluster.moving():
            pass
    with pytest.raises(OutageError, match="another server has the slot now"), broker.commands():
        client.xlen("logmq")
    with broker.commands() as client:
        assert client.xlen("logmq") == 1
