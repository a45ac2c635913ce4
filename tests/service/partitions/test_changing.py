"""Changing the number of partitions."""

import contextlib
import re
import signal
import subprocess
from pathlib import Path

import pytest

from pipeline.broker.layout.change import change_partitions
from pipeline.broker.overview import get_overview
from pipeline.errors import FencedError
from procs.runtime.node import connect
from tests.support.entries import make, names, successes
from tests.support.flapping import RULES, flapping, raised
from tests.support.partitions import (
    add_another_group,
    await_finished,
    leavers,
    publish_to_partitions,
    with_partitions,
)
from tests.support.service import MANY_TRIES, http
from tests.support.waiting import eventually

DIE_AT_STEP = """
import itertools, os
from pipeline.broker.layout import change
from pipeline.broker.script import Script
change._LEASE_MS = 2000
steps = itertools.count()
run = Script.run_for_bodies
def run_or_die(script, *args):
    reply = run(script, *args)
    if script.name.split(".")[1] in ("layout", "transfer") and next(steps) == {}:
        os._exit(9)
    return reply
Script.run_for_bodies = run_or_die
"""


def state(service):
    """Returns all that the commands show of Redis."""
    return [
        service.json("destinations", "list"),
        service.json("alerts"),
        service.json("silence", "list"),
        service.json("dlq", "list"),
        service.json("trace", "refused"),
    ]


def test_every_kind_of_state_is_kept_though_the_change_is_killed(redis, new_sink, new_service):
    sink = new_sink(lambda post: 400 if b'"refused"' in post.body else 204)
    alerts = {"consecutive_failures": 4, "thresholds": [50], "auto_disable": True, "retry_limit": 1}
    alerts |= {"failure_rate": 90, "rate_min_attempts": 6, "failing_for": 9, "recover_after": 1}
    settings = {"alerts": alerts, "broker": {"max_deliveries": 1}}
    service, twin = (new_service(http(sink), **settings) for _ in range(2))
    twin.set(broker=twin.table["broker"] | {"stream": "twin"}, sinks=[])

    def attempts(number):
        return [
            make(f"{number}-{d}", to=f"d{d}", event="same", ms=number * 2000, attempt_number=2)
            for d in range(number * 3 + 3)
        ] + [make(f"{number}-ok", "success", to=f"d{number}", ms=number * 2000 + 1500)]

    for each, stream in ((service, "logmq"), (twin, "twin")):
        redis.publish([make("refused", "success", to="picky"), b"not JSON"], stream)
        each.command("run", "--drain")
        each.command("silence", "add", "--tenant", "acme", "--destination", "d7", "--for", "1h")
        each.command("destinations", "disable", "acme", "d9")
    for number, count in enumerate([1, 3, 2, 1]):
        before = state(service)
        with_partitions(service, count)
        # The simulation kills it at the other steps.
        if number:
            with pytest.raises(AssertionError):
                service.start(patch=DIE_AT_STEP.format(number * 6))
            assert "being changed" in service.command("alerts", code=69)
        service.command("run", "--drain")
        assert state(service) == before
        for stream in ("logmq", "twin"):
            redis.publish(attempts(2 * number) + attempts(2 * number + 1), stream)
        service.command("run", "--drain")
    twin.command("run", "--drain")

    def summary(each):
        rows = each.json("destinations", "list")
        alerts = sorted(alert["id"] for alert in each.json("alerts"))
        return alerts, [(r["destination_id"], r["failures"], r["disabled_by"]) for r in rows]

    assert summary(service) == summary(twin) and len({a["topic"] for a in state(service)[1]}) > 4
    assert not redis.client.keys("*logmq.*") and redis.client.get("{logmq}:logmq:format") == b"1"
    sink.answer = 204
    service.command("dlq", "replay", "--tenant", "acme")
    service.command("run", "--drain")
    assert sink.attempts().count("refused") == 1


@pytest.mark.parametrize("has_other_group", [False, True])
def test_what_waits_keeps_its_verdict_and_its_order_after_a_kill(
    redis, new_sink, new_service, has_other_group
):
    if has_other_group:
        add_another_group(redis)
    good, down = new_sink(), new_sink(503)
    (entries, alerts) = flapping(2400)
    sinks = http(good, "good"), http(down, "down", ordered=True)
    service = new_service(*sinks, alerts=RULES, broker=MANY_TRIES)
    for number, count in enumerate([1, 4, 3, 1]):
        part = entries[number * 600 :][:600]
        with_partitions(service, count).start()
        redis.publish(part[:200])
        eventually(lambda n=number: len(set(good.attempts())) >= n * 600 + 200)
        service.close()
        if count > 1:
            publish_to_partitions(redis.client, part[200:400], count)
        redis.publish(part[400 if count > 1 else 200 :])
    down.answer = 204
    await_finished(service.start())
    assert raised(good) == raised(down) == alerts and set(down.attempts()) == names(2400)
    assert service.saved() == 2400 and not redis.dead_reasons()
    by_destination = {}
    for event in down.events():
        if event["topic"].startswith("alert."):
            attempt = event["data"]["attempt"]
            by_destination.setdefault(attempt["destination_id"], []).append(int(attempt["id"]))
    assert all(ids == sorted(ids) for ids in by_destination.values())


@pytest.mark.parametrize("has_other_group", [False, True])
def test_what_was_unread_at_the_change_stays_ahead_of_what_is_published_after_it(
    redis, new_sink, new_service, has_other_group
):
    sink = new_sink()
    (entries, alerts) = flapping(3000)
    service = new_service(http(sink), alerts=RULES, broker={"partitions": 4, "dedup_ttl": 0.01})
    if has_other_group:
        redis.client.xgroup_create("logmq", "audit", mkstream=True)
    redis.publish(entries[:2500])
    with contextlib.closing(connect(service.settings, "node")) as broker:
        assert any(step.has_ended for step in list(change_partitions(broker, "token")))
    publish_to_partitions(redis.client, entries[2500:], 4)
    service.command("run", "--drain")
    assert raised(sink) == alerts and sorted(sink.attempts()) == sorted(names(3000))
    added = [redis.client.xinfo_stream(f"logmq.{n}")["entries-added"] for n in range(4)]
    assert (sum(added), redis.length()) == (3000, 2500 * has_other_group)


def test_going_back_to_one_keeps_the_order_though_another_group_keeps_the_messages(
    redis, new_sink, new_service
):
    sink = new_sink()
    (entries, alerts) = flapping(3000)
    service = new_service(http(sink), alerts=RULES, broker={"partitions": 4, "dedup_ttl": 0.01})
    service.command("run", "--drain")
    add_another_group(redis)
    publish_to_partitions(redis.client, entries[:500], 4)
    redis.publish(entries[500:])
    with_partitions(service, 1).command("run", "--drain")
    assert raised(sink) == alerts and sorted(sink.attempts()) == sorted(names(3000))
    assert service.json("status")[0]["backlog"] == 0


def test_a_change_does_not_go_on_while_a_failover_could_undo_it(redis, own, new_service):
    replica = own(redis.new_replica()).process
    replica.send_signal(signal.SIGSTOP)
    service = new_service(broker={"partitions": 2})
    assert "no replica confirms" in service.command("run", code=69)
    assert not redis.client.keys("*logmq.*")
    replica.send_signal(signal.SIGCONT)
    assert "partitions_changed" in service.command("run", "--drain")


def test_a_change_that_was_taken_over_goes_no_further(new_service):
    settings = new_service(broker={"partitions": 2}).settings
    with contextlib.closing(connect(settings, "node")) as broker:
        paused = change_partitions(broker, "first")
        next(step for step in paused if step.change)
        assert list(change_partitions(broker, "second"))[-1].has_ended
        with pytest.raises(FencedError, match="taken over the change"):
            list(paused)
        assert not any(get_overview(stream).change for stream in broker.streams())


def test_a_living_node_keeps_its_number_and_a_paused_one_ends(redis, new_service):
    old = new_service(broker={"partitions": 2}).start()
    new = new_service(broker={"partitions": 3})
    assert "stop every node" in new.command("run", code=78)
    assert "Redis has 2" in new.command("status")
    old.signal_all(signal.SIGSTOP)
    new.start()
    assert [(line["old"], line["new"]) for line in new.logged("partitions_changed")] == [(2, 3)]
    old.signal_all(signal.SIGCONT)
    publish_to_partitions(redis.client, successes(100), 3)
    assert old.process.wait(60) == 78
    eventually(lambda: new.saved() == 100)


def test_a_service_whose_stream_is_named_like_a_partition_is_left_alone(redis, new_service):
    own = new_service(broker={"partitions": 4})
    other = new_service(broker={"stream": "logmq.2"})
    own.command("run", "--drain")
    assert "logmq.2 is a partition" in other.command("run", code=78)
    with_partitions(own, 2).command("run", "--drain")
    redis.publish([make("first")], "logmq.2")
    other.command("run", "--drain")
    assert "logmq.2, which another" in with_partitions(own, 3).command("run", code=78)

    redis.publish([make("second", ms=1)], "logmq.2")
    with_partitions(own, 2).start()
    # The former partitions are visited in order, so the other's stream has had its turn by then.
    redis.publish([make("former")], "logmq.3")
    eventually(lambda: own.saved() and not redis.client.xlen("logmq.3"))
    other.command("run", "--drain")
    assert (own.saved(), list(other.streaks().values())) == (1, [2])


def test_the_manuals_acl_is_enough_and_a_lack_is_named_before_anything_moves(redis, new_service):
    acl = re.search(
        r"ACL SETUSER[^`]*", (Path(__file__).parents[3] / "docs/scaling.md").read_text()
    )[0].replace("\\\n", " ")
    subprocess.run(f"redis-cli -p {redis.port} {acl}", shell=True, check=True)
    url = f"redis://logmq:PASSWORD@127.0.0.1:{redis.port}"
    service = new_service(redis={"url": url}, broker={"partitions": 2})
    redis.client.execute_command("ACL SETUSER logmq -scan")
    assert "scan" in service.command("run", code=69) and not redis.client.keys("*change")
    redis.client.execute_command("ACL SETUSER logmq +scan")
    for count in (2, 3, 1):
        redis.publish([make(f"{count}-{n}", to=f"d{n}") for n in range(9)])
        with_partitions(service, count).command("run", "--drain")
    assert set(service.streaks().values()) == {3}


@pytest.mark.parametrize(("old", "new"), [(1, 4), (4, 1), (4, 3)])
def test_a_change_brings_back_nothing_erased_that_stayed_for_another_group(
    redis, new_sink, new_service, old, new
):
    sink = new_sink()
    add_another_group(redis)
    service = new_service(http(sink), broker={"partitions": old})
    service.command("run", "--drain")
    redis.publish([*leavers(20, start=100), *successes(10)])
    if old > 1:
        publish_to_partitions(redis.client, leavers(20, start=200), old)
    service.command("tenants", "erase", "leaver", "--yes")
    with_partitions(service, new).command("run", "--drain")
    assert service.saved() == 10 and set(sink.attempts()) == names(10)
