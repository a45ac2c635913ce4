"""With several partitions, senders, commands and sinks see one service."""

import os
import signal
import socket
import time
from collections import Counter

import pytest
import requests

from tests.support.entries import CREDENTIAL, make, names, ndjson, successes
from tests.support.flapping import RULES, flapping, raised
from tests.support.partitions import await_finished, partition_of, publish_to_partitions
from tests.support.service import MANY_TRIES, http
from tests.support.sink import Answer
from tests.support.waiting import eventually, spare_port

FOUR = {"partitions": 4}
DISABLING = {"consecutive_failures": 2, "thresholds": [100], "auto_disable": True}
DISABLED = "{logmq}:logmq:disabled"


def added(redis):
    return [redis.client.xinfo_stream(f"logmq.{n}")["entries-added"] for n in range(4)]


def shares(entries):
    counts = Counter(partition_of(entry, 4) for entry in entries)
    return [counts[n] for n in range(4)]


def failing(count, tenant="acme"):
    return [make(f"{tenant}{n}", to=f"d{n % count}", tenant=tenant, ms=n) for n in range(2 * count)]


@pytest.mark.parametrize("stream", ["logmq", "logmq.2"])
def test_what_is_put_elsewhere_is_moved_in_order_by_several_nodes(
    redis, postgres, new_sink, new_service, stream
):
    sink = new_sink()
    (entries, alerts) = flapping(3000)
    settings = {"alerts": RULES, "broker": FOUR, "store": {"url": postgres.new_database()}}
    nodes = [new_service(http(sink), batch={"size": 100}, **settings).start() for _ in range(2)]
    redis.publish([*entries[:100], b"not JSON", *entries[100:]], stream)
    await_finished(nodes[0])
    assert raised(sink) == alerts and sorted(sink.attempts()) == sorted(names(3000))
    assert len(redis.dead_reasons()) == 1 and added(redis)[:2] == shares(entries)[:2]
    for name, count in {"read": 3001, "saved": 3000, "judged": 3000, "acked": 3000}.items():
        eventually(
            lambda n=name, c=count: sum(x.report().total(f"entries_{n}") for x in nodes) == c
        )


def test_moving_an_entry_drops_its_credentials_and_never_makes_it_too_large(redis, new_service):
    entry = make("largest", "success")
    bare = b'{"event":{"id":"e"},"attempt":{"id":"a","destination_id":"d","status":"success"}}'
    service = new_service(broker=FOUR | {"serve": [0], "max_entry_bytes": 400}).start()
    redis.publish([entry, bare.replace(b'"e"', b'"e","data":"%b"' % (b"x" * (390 - len(bare))))])
    eventually(lambda: service.report().total("entries_moved") == 2 and not redis.length())
    service.stop()
    assert CREDENTIAL not in str([redis.client.xrange(f"logmq.{n}") for n in range(4)])
    service.set(broker=FOUR | {"max_entry_bytes": 400})
    service.command("run", "--drain")
    assert (service.saved(), redis.dead_reasons()) == (2, [])


@pytest.mark.parametrize("way", ["publish", "http", "tcp", "source"])
def test_logmqs_own_ways_in_write_to_the_partitions(redis, new_sink, new_service, request, way):
    sink = new_sink()
    (entries, alerts) = flapping(2500)
    port = spare_port()
    settings = {"intake": {way: f"127.0.0.1:{port}"}} if way in ("http", "tcp") else {}
    if way == "source":
        queue = request.getfixturevalue("rabbit").new_queue()
        settings["source"] = queue.source
    service = new_service(http(sink), alerts=RULES, broker=FOUR, **settings).start()
    if way == "publish":
        service.command("publish", "-", stdin=ndjson(entries))
    elif way == "http":
        assert requests.post(f"http://127.0.0.1:{port}/entries", ndjson(entries), timeout=60).ok
    elif way == "tcp":
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(ndjson([*entries, b"not JSON"]))
    else:
        queue.publish([*entries, b"not JSON"])
        eventually(lambda: service.report().total("source_acked") == 2501)
    eventually(lambda: len(sink.attempts()) == 2500 and raised(sink) == alerts)
    assert added(redis) == shares(entries) and not service.report().total("entries_moved")
    eventually(lambda: len(redis.dead_reasons()) == (way in ("tcp", "source")))


@pytest.mark.parametrize("kind", ["sqs", "pubsub"])
def test_a_cloud_queue_is_drained_through_partitions_into_clickhouse(
    redis, clickhouse, new_sink, new_service, request, kind
):
    sink = new_sink()
    queue = request.getfixturevalue(kind).new_queue()
    store = {"url": clickhouse.new_database()}
    service = new_service(http(sink), broker=FOUR, source=queue.source, store=store)
    queue.publish([*(entries := successes(100)), b"not JSON"])
    service.command("run", "--drain")
    assert sorted(sink.attempts()) == sorted(names(100)) and added(redis) == shares(entries)
    assert (service.saved(), len(redis.dead_reasons()), queue.waiting()) == (100, 1, 0)


def test_the_intakes_limit_is_on_the_backlog_of_all_partitions(new_service):
    port = spare_port()
    intake = {"http": f"127.0.0.1:{port}", "max_backlog": 100}
    new_service(broker=FOUR | {"serve": [0]}, intake=intake).start()

    def post(entries):
        url = f"http://127.0.0.1:{port}/entries"
        return requests.post(url, ndjson(entries), timeout=60).status_code

    assert [post(successes(200)), post(successes(1, start=200))] == [202, 429]
    new_service(broker=FOUR).start()
    eventually(lambda: post(successes(1, start=200)) == 202)


def _parked(service):
    return service.report().depth.parked.get("ops", 0)


def test_a_sources_bound_is_on_what_waits_in_all_partitions(rabbit, new_sink, new_service):
    queue = rabbit.new_queue()
    source = queue.source | {"max_waiting_bytes": 100_000, "when_full": "block"}
    sink = new_sink(503)
    service = new_service(http(sink), broker=FOUR | MANY_TRIES, source=source).start()
    count = 0
    while not service.report().source.is_full:
        # No partition has reached the bound by itself.
        assert service.report().source.waiting_bytes < 250_000
        queue.publish(successes(25, start=count))
        count += 25
        eventually(lambda n=count: _parked(service) == n or service.report().source.is_full)
    sink.answer = 204
    eventually(lambda: set(sink.attempts()) == names(count) and not service.report().source.is_full)


def test_senders_see_a_disabling_by_the_time_of_its_alert(redis, new_sink, new_service):
    unlisted = []

    def check(post):
        for event in post.events:
            name = f"acme\t{event['data']['destination']['id']}"
            if not redis.client.hexists(DISABLED, name):
                unlisted.append(name)
        return 204

    sink = new_sink(check)
    alerts_only = http(sink, topics=["alert.destination.disabled"])
    service = new_service(alerts_only, alerts=DISABLING, broker=FOUR).start()
    publish_to_partitions(redis.client, failing(20), 4)
    await_finished(service)
    assert (len(sink.taken), unlisted) == (20, [])
    service.stop()
    service.command("destinations", "enable", "acme", "d3")
    service.command("destinations", "disable", "acme", "new")
    assert redis.client.hmget(DISABLED, "acme\td3", "acme\tnew").count(None) == 1
    assert len(service.json("destinations", "enable", "--all")) == 19
    assert redis.client.hkeys(DISABLED) == [b"acme\tnew"]


def test_the_api_pages_through_every_partition(redis, new_sink, new_service):
    api = {"listen": f"127.0.0.1:{spare_port()}", "token": "a-token"}
    service = new_service(http(new_sink()), alerts=DISABLING, broker=FOUR, api=api).start()
    service.command("silence", "add", "--tenant", "quiet", "--for", "1h")
    publish_to_partitions(redis.client, failing(20) + failing(8, "quiet"), 4)
    await_finished(service)

    def get(path, **query):
        headers = {"Authorization": "Bearer a-token"}
        return requests.get(f"http://{api['listen']}{path}", query, headers=headers, timeout=60)

    def rows(route, **query):
        page = get(f"/v1/{route}", limit=7, **query).json()
        return page["data"] + (rows(route, cursor=page["next"]) if page["next"] else [])

    assert rows("alerts") == service.json("alerts") and len({a["id"] for a in rows("alerts")}) == 40
    assert rows("destinations") == service.json("destinations", "list")
    assert [bool(row["disabled_at"]) for row in rows("destinations")] == [True] * 20 + [False] * 8
    assert [row["sinks"] for row in rows("history", tenant="acme", destination="d5")] == [
        ["ops"]
    ] * 2
    assert "20 destinations are disabled" in get("/").text
    assert service.json("trace", "quiet15")[0]["silence"]
    assert len(service.json("trace", "acme39")[0]["alerts"]) == 2


@pytest.mark.parametrize("buffer", ["memory", "disk"])
def test_a_dead_letter_replays_to_the_sink_that_lacks_it(redis, new_sink, new_service, buffer):
    good, bad = new_sink(), new_sink(400)
    sinks = http(good, "good"), http(bad, "bad", buffer=buffer)
    broker = FOUR | {"max_deliveries": 1, "dedup_ttl": 0.2}
    service = new_service(*sinks, broker=broker).start()
    publish_to_partitions(redis.client, successes(12), 4)
    eventually(lambda: len(redis.dead_reasons()) == 12)
    time.sleep(0.3)
    bad.answer = 204
    first, *_ = service.json("dlq", "list")
    service.command("dlq", "purge", first["id"])
    service.command("dlq", "replay", "--all")
    eventually(lambda: set(bad.attempts()) == names(12) - {first["attempt_id"]})
    eventually(lambda: not redis.client.keys("*:r:*") + redis.client.keys("*:dead_records"))
    assert len(good.attempts()) == 12


def _value(client, key):
    """A stream's dump still has its deleted messages."""
    if client.type(key) == b"stream":
        return repr(client.xrange(key)).encode()
    return client.dump(key) or b""


@pytest.mark.parametrize("is_running", [False, True])
def test_erasing_reaches_every_partition(redis, new_sink, new_service, is_running):
    broker = FOUR | {"serve": [0, 1]} | MANY_TRIES
    service = new_service(http(new_sink(503)), alerts=DISABLING, broker=broker).start()
    service.command("silence", "add", "--tenant", "leaver", "--destination", "d1", "--for", "1h")
    greetings = [make(f"s{n}", "success", to=f"d{n}", tenant="leaver", ms=-1) for n in range(12)]
    redis.publish([*greetings, *failing(12, "leaver"), *failing(12), b'{"tenant_id": "leaver"'])
    eventually(
        lambda: service.report().total("entries_moved") == 60 and redis.client.hlen(DISABLED)
    )
    if not is_running:
        service.stop()
    (counts,) = service.json("tenants", "erase", "leaver", "--yes")
    assert (counts["dead_letters"], counts["silences"]) == (1, 1)
    # A running node itself drops the entries that it holds just then, and those are not counted.
    at_least = 3 * sum(shares(greetings)[2:]) if is_running else 36
    assert 0 < at_least <= counts["waiting_entries"] <= 36
    redis.client.config_set("rdbcompression", "no")
    stored = b"".join(key + _value(redis.client, key) for key in redis.client.keys("*"))
    assert b"leaver" not in stored and b"acme" in stored


def test_a_dead_sink_gets_one_nodes_probes(redis, new_sink, new_service):
    sink = new_sink(500)
    service = new_service(http(sink), broker={"partitions": 8} | MANY_TRIES).start()
    publish_to_partitions(redis.client, successes(300), 8)
    eventually(lambda: service.report().depth.parked.get("ops", 0) > 280)
    eventually(lambda: service.report().sinks[0].circuit_open)
    before, began = len(sink.posts), time.monotonic()
    eventually(lambda: len(sink.posts) >= before + 4)
    assert time.monotonic() - began > 3
    sink.answer = 204
    eventually(lambda: set(sink.attempts()) == names(300))


def test_a_slow_sink_stops_no_partitions_saving(redis, new_sink, new_service):
    slow = http(new_sink(Answer(204, after=1)), concurrency=2)
    settings = {"batch": {"size": 50}, "flow": {"window": 400}, "shutdown_timeout": 1}
    service = new_service(slow, broker=FOUR, **settings).start()
    entries = sorted(successes(4000), key=lambda entry: partition_of(entry, 4))
    publish_to_partitions(redis.client, entries, 4)
    eventually(lambda: service.saved() == 4000)


def test_an_entry_that_keeps_crashing_a_stage_costs_no_other_partition_one(
    redis, new_sink, new_service
):
    sink = new_sink()
    service = new_service(http(sink), broker=FOUR).start(
        patch="""
import os
from pipeline.events.routing import Router
events_for = Router.events_for
Router.events_for = lambda self, e, *rest: (
    os._exit(1) if e.attempt_id == "7" else events_for(self, e, *rest))
"""
    )
    publish_to_partitions(redis.client, successes(200), 4)
    eventually(lambda: set(sink.attempts()) == names(200) - {"7"} and redis.dead_reasons(), 120)
    assert [letter["attempt_id"] for letter in service.json("dlq", "list")] == ["7"]


def test_status_names_a_partition_that_is_unserved_behind_or_hot(redis, new_service):
    metrics = f"127.0.0.1:{spare_port()}"
    service = new_service(broker=FOUR | {"serve": [0, 1, 2]}, metrics={"listen": metrics}).start()
    entries = successes(1000)
    hot = next(entry for entry in entries if partition_of(entry, 4) == 0)["attempt"]
    busy = [make(f"hot{n}", "success", to=hot["destination_id"]) for n in range(3000)]
    publish_to_partitions(redis.client, entries + busy, 4)
    eventually(lambda: "partition 0 is hot" in service.command("status"))
    unread = shares(entries)[3]
    assert f"partition 3 is unserved, with {unread} unread" in service.command("status")
    lines = {f'logmq_partition_backlog_entries{{partition="3"}} {unread}.0'}
    lines |= {f'logmq_partition_nodes{{partition="{n}"}} {int(n < 3)}.0' for n in range(4)}
    url = f"http://{metrics}/metrics"
    eventually(lambda: lines <= {*requests.get(url, timeout=60).text.splitlines()})

    new_service(broker=FOUR | {"serve": [3]}).start()
    await_finished(service)
    (batcher,) = (p.pid for p in service.report().processes if (p.role, p.index) == ("batcher", 1))
    os.kill(batcher, signal.SIGSTOP)
    publish_to_partitions(redis.client, successes(100, start=1000), 4)

    def names_it():
        (status,) = service.json("status")
        is_bottleneck = status["bottleneck"].startswith("partition 1 is behind")
        return is_bottleneck and status["partitions"][1]["problems"] == ["behind"]

    eventually(names_it)


def test_status_names_another_group_that_does_not_read_the_partitions(redis, new_service):
    service = new_service(broker=FOUR)
    service.command("run", "--drain")
    for stream in ("logmq", "logmq.0", "logmq.1", "logmq.2"):
        redis.client.xgroup_create(stream, b"audit\xff")
    assert "the group audit? reads the main stream" in service.command("status")
    redis.client.xgroup_create("logmq.3", b"audit\xff")
    assert "audit" not in service.command("status")
