"""Plays one seed, and checks how it ended."""

import contextlib
import json
import re
import socket
import tempfile
import time
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random

from pipeline.broker.records import inspect
from pipeline.entry.parsing import entry_key
from pipeline.entry.times import message_order
from pipeline.events.envelope import TOPICS
from pipeline.settings.sizing import make_plan
from procs.runtime.host import this_host
from procs.runtime.node import connect
from tests.chaos.faults import Faults
from tests.chaos.scenario import Scenario, draw
from tests.chaos.world import World
from tests.support.entries import YESTERDAY_MS, ndjson
from tests.support.model import SerialModel, alert_of
from tests.support.partitions import unfinished
from tests.support.waiting import eventually

_FRESH = 20
_TIMES_OF_JUDGING = re.compile(rb'(?<="time":")[^"]*(?=","tenant_id")|(?<="disabled_at":")[^"]*')


def play(seed, shared, *, patch=None, scenario=None):
    """Returns the numbers of faults and entries. Raises AssertionError if a promise is broken."""
    random = Random(seed)
    scenario = scenario or draw(random)
    with (
        tempfile.TemporaryDirectory(prefix="logmq-chaos-") as folder,
        contextlib.ExitStack() as stack,
    ):
        world = Faults(
            scenario,
            random,
            Path(folder),
            lambda x: stack.enter_context(contextlib.closing(x)),
            shared,
            patch,
        )
        try:
            _storm(world)
            _check(world)
        except Exception as error:
            error.add_note(f"seed {seed}: {scenario.faults}\n{world.nodes[0].config.read_text()}")
            for node in world.nodes:
                lines = [
                    str(line) for line in node.logged() if line["event"] not in ("alert", "started")
                ]
                error.add_note("\n".join(lines[-25:]))
            raise
    return len(scenario.faults), len(scenario.attempts)


def _storm(world: World):
    entries = world.scenario.entries()
    faults = world.scenario.faults
    random = world.random
    stormy = entries[:-_FRESH]
    fresh = entries[-_FRESH:]
    size = len(stormy) // len(faults) + 1
    for number, fault in enumerate(faults):
        part = stormy[number * size : (number + 1) * size]
        world.publish(part + random.sample(part, 3))  # Senders repeat themselves, too.
        time.sleep(random.choice([0, 0.01, 0.05, 0.3]))
        if random.random() < 0.3:
            world.heal_sinks()
        world.upcoming = stormy[(number + 1) * size :][:size]
        getattr(world, fault)()
    world.heal_sinks()
    _await_calm(world)

    if world.scenario.intake:
        with socket.create_connection(("127.0.0.1", world.tcp_port)) as line:
            line.sendall(ndjson(fresh))
    else:
        world.publish(fresh)
    eventually(lambda: world.nodes[0].saved() == len(entries), 120)
    _await_calm(world)


def _await_calm(world: World):
    """Nothing pending, the window whole, and the buffers empty."""
    if source := world.queues.get("source"):
        eventually(lambda: not source.waiting() and _is_empty(world.nodes[0].report().source), 120)
        assert not source.dead.waiting(), "a fault spent more than one delivery"
    eventually(lambda: not unfinished(world.redis.client), 120)
    world.redis.await_empty()
    since = time.monotonic() + 0.6  # Every child has sent a heartbeat after that.

    def is_calm(report):
        busy = any(sink.may_hold_events for sink in report.sinks)
        return report.state == "ready" and not (busy or report.window.held or report.window.bytes)

    eventually(
        lambda: time.monotonic() > since and all(is_calm(n.report()) for n in world.nodes), 120
    )


def _is_empty(source):
    return source and source.is_empty


def _stream_order(world: World):
    """The entries' numbers, as they reached the stream."""
    numbers = range(len(world.scenario.attempts))
    if world.scenario.keeps_published_order:
        return numbers
    with contextlib.closing(connect(world.nodes[0].settings)) as broker:
        found = [
            inspect(broker.home_of(f"acme\t{to}"), entry_key("acme", str(number)))
            for number, (to, _, _) in enumerate(world.scenario.attempts)
        ]
    assert all(found), "an entry has no verdict"
    order = sorted(numbers, key=lambda n: message_order(found[n].record.id))
    if world.scenario.way_in == "rabbitmq" and world.partition_count == 1:
        assert order[-_FRESH:] == [*numbers[-_FRESH:]], "the source reordered with no fault"
    return order


def _expected(scenario: Scenario, order):
    """By sink, the events that a serial model sends; and the streaks that it ends with."""
    model = SerialModel(epoch=YESTERDAY_MS, **scenario.settings["alerts"])
    expected = defaultdict(set)
    for number in order:
        to, ms, failed = scenario.attempts[number]
        events = [("attempt", "failed" if failed else "success", None)]
        events += [("alert.destination", *alert) for alert in model.judge(to, ms, failed)]
        for children, word, detail in events:
            matching = [
                sink
                for sink in scenario.sinks
                if any(fnmatchcase(f"{children}.{word}", glob) for glob in sink["topics"])
                and any(fnmatchcase(to, glob) for glob in sink["destinations"])
            ]
            for sink in [sink for sink in matching if not sink["fallback"]] or matching:
                expected[sink["name"]].add((str(number), word, detail))
    return expected, model.streaks()


def _check(world: World):
    scenario = world.scenario
    node = world.nodes[0]
    totals = world.totals()
    order = _stream_order(world)
    expected, streaks = _expected(scenario, order)
    saved = [row["attempt"]["id"] for row in node.json("logs")]
    assert sorted(map(int, saved)) == list(range(len(scenario.attempts))), "not each saved once"
    assert node.streaks() == streaks, "the streaks differ from the model's"
    assert not world.redis.dead_reasons(), "there are dead letters"
    assert not any(node.logged("crashed") for node in world.nodes), "a stage crashed by itself"

    crashes = world.node_kills + sum(n for key, n in totals.items() if key[0] == "restarts")
    share = make_plan(node.settings, this_host()).share
    for sink in scenario.sinks:
        name = sink["name"]
        bodies = {}
        arrived = set()
        for body in world.received(name):
            event = json.loads(body)
            if scenario.failover:  # What the replica lacks is taken and judged again, later.
                body = _TIMES_OF_JUDGING.sub(b"", body)
            assert bodies.setdefault(event["id"], body) == body, f"{name}: a repeat differs"
            assert (event["data"]["event"]["data"] == "[redacted]") == bool(sink["redact"])
            arrived.add((event["data"]["attempt"]["id"], *alert_of(event)))
        assert len(arrived) == len(bodies), f"{name}: a repeat has another id"

        is_for_each_node = sink["buffer"] == "disk" and scenario.nodes > 1
        if sink["ordered"] and sink["when_full"] != "drop" and not is_for_each_node:
            _check_order(name, map(json.loads, bodies.values()), order)
        wanted = expected[name]
        assert not arrived - wanted, f"{name}: invented {sorted(arrived - wanted, key=str)[:5]}"
        allowed = sum(n for key, n in totals.items() if key[:2] == ("sink_dropped", name))
        assert not allowed or sink["when_full"] == "drop", f"{name}: dropped events"
        if sink["buffer"] == "disk" and not sink["buffer_reliable"]:
            allowed += crashes * share
        missing = sorted(wanted - arrived, key=str)
        lost = f"{name}: lost {len(missing)} of which {allowed:.0f} may be, such as {missing[:5]}"
        assert len(missing) <= allowed, lost


def _check_order(name, events, order):
    """`events` are in the order of their first arrival."""
    latest = {}
    rank = {str(number): position for position, number in enumerate(order)}
    for event in (event for event in events if event["topic"].startswith("alert.")):
        attempt = event["data"]["attempt"]
        position = rank[attempt["id"]], TOPICS.index(event["topic"])
        assert position > latest.get(attempt["destination_id"], (-1,)), (
            f"{name}: {position} came late"
        )
        latest[attempt["destination_id"]] = position
