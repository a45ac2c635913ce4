import contextlib
import os
import re
import signal
import socket
from http.client import HTTPConnection

import pytest
import trustme

from tests.support.entries import make, names, ndjson, successes
from tests.support.flapping import RULES, flapping, raised
from tests.support.manual import DOCS
from tests.support.proxy import LossyRelay, Relay
from tests.support.servers import Failover, RedisServer
from tests.support.service import http
from tests.support.sink import HANG, Answer
from tests.support.waiting import eventually, spare_port

NO_SECOND_TRY = {"max_deliveries": 1, "visibility_timeout": 3600}


def test_a_redis_outage_is_waited_out_shown_and_logged_once(redis, new_sink, new_service):
    sink = new_sink(Answer(200, after=0.05))
    service = new_service(http(sink, concurrency=20), broker=NO_SECOND_TRY).start()
    redis.publish(successes(600))
    eventually(lambda: sink.taken)
    redis.kill()
    eventually(lambda: service.report().outages)
    assert "Redis at" in service.json("status")[0]["bottleneck"]
    redis.start()
    redis.await_empty()
    assert sorted(sink.attempts()) == sorted(names(600)) and not redis.dead_reasons()
    eventually(lambda: service.logged("outage_ended"))
    assert len(service.logged("outage_began")) == 1 and not service.logged("child_died")


def test_a_silent_redis_is_an_outage_and_not_a_hung_child(redis, new_service):
    service = new_service().start()
    redis.process.send_signal(signal.SIGSTOP)
    eventually(lambda: service.logged("outage_began"))
    redis.process.send_signal(signal.SIGCONT)
    redis.publish(successes(3))
    redis.await_empty()
    assert service.saved() == 3 and not service.logged("child_died")


def test_lost_replies_lose_no_alert_and_spend_no_try(redis, own, new_sink, new_service):
    seen = set()
    proxy = own(LossyRelay(redis.port))
    sink = new_sink(lambda post: 200 if post.body in seen else seen.add(post.body) or 422)
    service = new_service(
        http(sink),
        redis={"url": f"redis://127.0.0.1:{proxy.port}"},
        broker={"max_deliveries": 2},
        batch={"size": 10},
        flow={"window": 40},
        alerts={"consecutive_failures": 50},
    ).start()
    proxy.lose_replies_to(
        b"health.judge", b"stream.settle", b'"max_entry_bytes"', b'"serial"', times=3
    )
    redis.publish(make(n, ms=n) for n in range(100))
    redis.await_empty()
    assert sorted(sink.attempts()) == sorted(names(100)) and not redis.dead_reasons()
    assert sorted(sink.attempts("alert.")) == ["24", "34", "44", "49"] and proxy.lost == 12
    assert service.streaks() == {"des": 50}


def test_after_a_lost_reply_a_dead_letter_is_there_once_and_is_logged(
    redis, own, rabbit, new_sink, new_service
):
    proxy = own(LossyRelay(redis.port))
    queue = rabbit.new_queue()
    port = spare_port()
    service = new_service(
        http(new_sink(422)),
        http(new_sink(422), "buffered", buffer="disk"),
        redis={"url": f"redis://127.0.0.1:{proxy.port}"},
        broker={"max_deliveries": 1},
        source=queue.source,
        intake={"tcp": f"127.0.0.1:{port}"},
    ).start()
    proxy.lose_replies_to(b"relay.relay", b"add_dead_letters", b'"dead_letters":{', times=2)
    queue.publish([b"{", make(1)])
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"[\n")
    eventually(lambda: service.report().total("dead_letters") == 4)
    service.stop()
    assert sum(line["count"] for line in service.logged("dead_lettered")) == 4
    assert (len(redis.dead_reasons()), proxy.lost) == (4, 6)


def test_a_lost_group_and_an_emptied_redis_are_made_good(redis, new_sink, new_service):
    sink = new_sink(503)
    new_service(http(sink), broker={"max_deliveries": 999}).start()
    redis.publish(successes(5))
    eventually(lambda: len(sink.posts) > 10)
    redis.client.xgroup_destroy("logmq", "logmq")
    sink.answer = 200
    redis.await_empty()
    redis.client.flushall()
    redis.publish(successes(5, start=5))
    redis.await_empty()
    assert set(sink.attempts()) == names(10)


def test_a_lost_group_repeats_nothing_that_stayed_for_another_group(redis, new_sink, new_service):
    sink = new_sink()
    service = new_service(http(sink), broker={"dedup_ttl": 0.01})
    redis.client.xgroup_create("logmq", "audit", mkstream=True)
    redis.publish(successes(5))
    service.command("run", "--drain")
    redis.client.xgroup_destroy("logmq", "logmq")
    redis.publish(successes(5, start=5))
    service.command("run", "--drain")
    assert sorted(sink.attempts()) == sorted(names(10)) and redis.length() == 10


def test_a_full_redis_is_drained(redis, new_sink, new_service):
    sink = new_sink()
    redis.publish(make(n, data="x" * 5000) for n in range(1000))
    redis.client.config_set("maxmemory", 1)
    service = new_service(http(sink)).start()
    redis.await_empty()
    assert set(sink.attempts()) == names(1000)
    assert "short of room" in service.command("status")


def test_trimmed_entries_are_logged_and_acked(redis, new_sink, new_service):
    sink = new_sink(lambda post: HANG if post.attempts == ["0"] else 503)
    service = new_service(http(sink, timeout=600), broker={"max_deliveries": 999}).start()
    redis.publish(successes(2))
    eventually(lambda: len(sink.posts) > 3)
    service.close()
    redis.client.xtrim("logmq", maxlen=0, approximate=False)
    service.start()
    redis.await_empty()
    assert len(service.logged("entry_trimmed")) == 2


SHORT_LEASE = {"visibility_timeout": 2, "max_deliveries": 999}


def test_a_failover_is_followed(redis, own, new_sink, new_service):
    sentinels = own(Failover(redis))
    sink = new_sink(503)
    service = new_service(http(sink), redis={"url": sentinels.url}, broker=SHORT_LEASE).start()
    redis.publish(successes(300))
    eventually(lambda: service.saved() == 300)
    sentinels.replicate()
    promoted = sentinels.fail()
    sink.answer = 200
    promoted.publish(successes(100, start=300))
    promoted.await_empty()
    assert set(sink.attempts()) == names(400) and not service.logged("child_died")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_failover_that_loses_writes_costs_no_alert(redis, own, new_sink, new_service, nodes):
    """Behind one address, and with no INFO, nothing says that it is another server."""
    replica = own(redis.new_replica())
    address = own(Relay(redis.port))
    sink = new_sink(Answer(200, after=0.02))
    (entries, alerts) = flapping(3000)
    settings = {"redis": {"url": f"redis://u:p@127.0.0.1:{address.port}"}, "alerts": RULES}
    settings |= {"flow": {"window": 200}, "procs": {"shards": 2}}
    for server in (redis, replica):
        server.client.execute_command("ACL SETUSER u on >p ~* +@all -info")
    redis.publish(entries)
    eventually(lambda: replica.length() == 3000)
    fleet = [new_service(http(sink, concurrency=10), **settings).start() for _ in range(nodes)]
    eventually(lambda: replica.client.hlen("{logmq}:logmq:nodes") == nodes)
    replica.client.replicaof("NO", "ONE")
    eventually(lambda: redis.length() < replica.length() - 300)
    address.target = replica.port
    redis.kill()
    replica.await_empty()
    assert raised(sink) == alerts and set(sink.attempts()) == names(3000)
    assert all(node.logged("redis_lost_writes") and not node.logged("child_died") for node in fleet)


def test_a_planned_failover_is_followed_by_every_process(redis, own, new_sink, new_service):
    sentinels = own(Failover(redis))
    sink = new_sink()
    port = spare_port()
    intake = {"tcp": f"127.0.0.1:{port}"}
    service = new_service(http(sink), redis={"url": sentinels.url}, intake=intake).start()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(ndjson(successes(10)))
        eventually(lambda: len(sink.taken) == 10)
        redis.await_empty()
        # The old primary stays one, as it does for the first ten seconds.
        redis.client.execute_command("ACL SETUSER default -slaveof -replicaof")
        promoted = sentinels.fail_over_as_planned()
        eventually(lambda: service.logged("redis_failed_over"))
        connection.sendall(ndjson(successes(10, start=10)))
        eventually(lambda: len(sink.taken) == 20)
    promoted.await_empty()
    added = [r.client.xinfo_stream("logmq")["entries-added"] for r in (redis, promoted)]
    assert added == [10, 20] and not service.logged("child_died")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_source_acks_nothing_that_a_failover_undoes(
    redis, own, rabbit, new_sink, new_service, restarts
):
    sentinels = own(Failover(redis))
    sink = new_sink(503)
    queue = rabbit.new_queue()
    settings = {"redis": {"url": sentinels.url}, "source": queue.source}
    service = new_service(http(sink), broker={"max_deliveries": 999}, **settings)
    service.start(patch="from pipeline.flow import replicas; replicas.REPLICA_TIMEOUT = 600")
    queue.publish(make(n, ms=n) for n in range(5))
    eventually(lambda: service.report().total("source_acked") == 5)
    # The moment when the replica is promoted and nobody has heard of it, made longer.
    sentinels.replica.client.replicaof("NO", "ONE")
    if restarts:
        os.kill(service.pids("source")[0], signal.SIGKILL)
    queue.publish(make(n, ms=n) for n in range(5, 10))
    eventually(lambda: redis.client.xpending_range("logmq", "logmq", "-", "+", 10, "parked")[9:])
    eventually(lambda: "holds its acks" in str(service.report().warnings))
    sentinels.sentinel.client.sentinel_failover("queue")
    eventually(lambda: service.logged("redis_failed_over"))
    sink.answer = 200
    eventually(lambda: set(sink.attempts()) == names(10))
    eventually(lambda: service.report().total("source_acked") >= 10)
    assert service.streaks() == {"des": 10}


def test_a_source_makes_lost_copies_again_in_order(redis, own, rabbit, new_sink, new_service):
    replica = own(redis.new_replica())
    address = own(Relay(redis.port))
    sink = new_sink()
    # A message that is published just as the source pauses uses up one delivery.
    queue = rabbit.new_queue(deliveries=2)
    (entries, alerts) = flapping(600)
    settings = {"redis": {"url": f"redis://127.0.0.1:{address.port}"}, "source": queue.source}
    service = new_service(http(sink), alerts=RULES, **settings).start()
    eventually(lambda: replica.client.hget("{logmq}:logmq:waiting", "most"))
    replica.client.replicaof("NO", "ONE")
    queue.publish(entries[:300])
    eventually(lambda: len(sink.attempts()) == 300)
    redis.process.send_signal(signal.SIGSTOP)
    queue.publish(entries[300:])
    address.target = replica.port
    redis.kill()
    eventually(lambda: service.report().total("source_acked") == 600)
    assert raised(sink) == alerts


@pytest.mark.parametrize("way", ["publish", "intake"])
def test_a_sender_is_told_yes_only_once_a_replica_has_its_entries(redis, own, new_service, way):
    replica = own(redis.new_replica())
    port = spare_port()
    service = new_service(intake={"http": f"127.0.0.1:{port}"}).start()

    def send(*, is_taken):
        if way == "publish":
            service.command("publish", "-", stdin=ndjson([make(1)]), code=0 if is_taken else 69)
            return
        with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/entries", ndjson([make(1)]))
            assert connection.getresponse().status == (202 if is_taken else 503)

    replica.process.send_signal(signal.SIGSTOP)
    send(is_taken=False)
    replica.process.send_signal(signal.SIGCONT)
    send(is_taken=True)
    assert replica.client.xinfo_stream("logmq")["entries-added"] == 2


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_source_goes_on_without_a_lost_replica(redis, own, rabbit, new_service, fate):
    sentinels = own(Failover(redis))
    queue = rabbit.new_queue(deliveries=1)
    service = new_service(redis={"url": sentinels.url}, source=queue.source).start()
    eventually(lambda: redis.client.hget("{logmq}:logmq:waiting", "replicas") == b"1")
    sentinels.replica.process.send_signal(fate)
    queue.publish(successes(50))
    eventually(lambda: service.report().total("source_acked") == 50)
    assert service.logged("replica_passed_over")[0]["replicas"] == 1


def test_a_source_that_may_not_ask_after_replicas_warns(redis, own, rabbit, new_service):
    sentinels = own(Failover(redis))
    queue = rabbit.new_queue()
    redis.client.execute_command("ACL SETUSER default -role -wait")
    service = new_service(redis={"url": sentinels.url}, source=queue.source).start()
    queue.publish(successes(5))
    eventually(lambda: service.report().total("source_acked") == 5)
    assert "does not allow role, wait" in str(service.logged("advice"))
    redis.client.execute_command("ACL SETUSER default +role +wait")  # too late for this run
    assert "without waiting for Redis's replicas" in service.command("status")


def test_a_refusal_after_the_start_pauses_a_source_and_blames_no_replica(
    redis, own, rabbit, new_service
):
    sentinels = own(Failover(redis))
    queue = rabbit.new_queue()
    service = new_service(redis={"url": sentinels.url}, source=queue.source)
    service.start(patch="from pipeline.flow import replicas; replicas.REPLICA_TIMEOUT = 600")
    eventually(lambda: redis.client.hget("{logmq}:logmq:waiting", "replicas") == b"1")
    sentinels.replica.client.replicaof("NO", "ONE")
    eventually(lambda: "did not confirm" in str(service.report().warnings))
    redis.client.execute_command("ACL SETUSER default -wait")
    eventually(lambda: "'wait'" in service.report().outages.get("redis", ""))
    eventually(lambda: "did not confirm" not in str(service.report().warnings))
    queue.publish(successes(5))
    sentinels.replica.client.replicaof("127.0.0.1", redis.port)
    redis.client.execute_command("ACL SETUSER default +wait")
    eventually(lambda: service.report().total("source_acked") == 5)


def test_entries_go_on_while_the_sentinels_are_down(redis, own, new_service):
    sentinels = own(Failover(redis))
    service = new_service(redis={"url": sentinels.url}).start()
    redis.publish(successes(1))
    redis.await_empty()
    sentinels.sentinel.process.send_signal(signal.SIGSTOP)
    redis.publish(successes(3000, start=1))
    redis.await_empty()
    assert service.saved() == 3001 and not service.logged("outage_began")


def test_failing_housekeeping_is_shown_and_stops_nothing(redis, new_service):
    redis.client.execute_command("ACL SETUSER default -hscan")
    service = new_service().start()
    redis.publish(successes(5))
    redis.await_empty()
    eventually(lambda: "housekeeping" in str(service.json("status")[0]["warnings"]))
    assert "hscan" in str(service.logged("advice")) and not service.logged("outage_began")


def test_an_entry_trimmed_while_its_node_was_dead_is_logged(redis, new_sink, new_service):
    sink = new_sink(HANG)
    dead = new_service(http(sink, timeout=600), broker=SHORT_LEASE).start()
    gone, _ = redis.publish(successes(2))
    eventually(lambda: len(sink.posts) == 2)
    dead.close()
    redis.client.xdel("logmq", gone)
    sink.answer = 200
    heir = new_service(http(sink), broker=SHORT_LEASE).start()
    redis.await_empty()
    assert [line["message_id"] for line in heir.logged("entry_trimmed")] == [gone.decode()]


def test_tls_and_the_documented_acl_are_enough(own, new_sink, new_service, tmp_path):
    authority = trustme.CA()
    port = spare_port()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    files = [f"tls-{kind}-file {tmp_path}/pem" for kind in ("cert", "key")]
    redis = own(RedisServer(f"tls-port {port}", "tls-auth-clients no", *files))
    rule = re.search(r"ACL SETUSER [^`]+", (DOCS / "scaling.md").read_text())[0]
    redis.client.execute_command(*(word.strip("'") for word in rule.split() if word != "\\"))
    redis.client.xgroup_create("logmq", "other", 0, mkstream=True)

    sink = new_sink(500)
    url = f"rediss://logmq:PASSWORD@127.0.0.1:{port}/0"
    assert "certificate" in new_service(redis={"url": url}).command("run", code=69)
    service = new_service(
        http(sink),
        redis={"url": url, "ca_file": str(tmp_path / "ca")},
        broker={"max_deliveries": 2},
        alerts={"consecutive_failures": 1, "auto_disable": True, "retry_limit": 1},
    ).start()
    entries = [make(1, attempt_number=2), make(2), make(3, "success")]
    service.command("publish", "-", stdin=ndjson(entries))
    os.kill(service.pids("shard")[0], signal.SIGKILL)
    eventually(lambda: len(redis.dead_reasons()) == 3)
    sink.answer = 200
    for words in ("status", "trace 1", "destinations list", "destinations enable acme des"):
        service.command(*words.split())
    service.command("dlq", "replay", "--all")
    eventually(lambda: len(sink.taken) == 7)
    service.stop()
    assert redis.client.acl_log() == []
