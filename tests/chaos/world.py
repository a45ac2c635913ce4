"""The servers, nodes and sinks of one run, and the faults that can be done to them."""

import contextlib
import os
import signal
import time
from collections import Counter
from random import Random

import requests

from tests.chaos.scenario import Scenario
from tests.support.entries import ndjson
from tests.support.servers import Failover, RedisServer
from tests.support.service import Service
from tests.support.sink import HANG, TRICKLE, Answer, HttpSink
from tests.support.waiting import eventually, spare_port

_STAGES = ["batcher", "shard", "delivery", "collector"]


class World:
    def __init__(self, scenario: Scenario, random: Random, folder, own, postgres, patch=None):
        self.scenario, self.random, self.folder = scenario, random, folder
        self.postgres, self.patch = postgres, patch
        self.redis = own(RedisServer(durable=True))
        self.failover = own(Failover(self.redis)) if scenario.failover else None
        self.servers = {s["name"]: own(HttpSink()) for s in scenario.sinks if "type" not in s}
        self.past_totals, self.node_kills = Counter(), 0

        table = scenario.settings | {"redis": {"url": (self.failover or self.redis).url}}
        table["sinks"] = [sink | self._address(sink["name"]) for sink in scenario.sinks]
        if scenario.postgres:
            table["store"] = {"url": postgres.new_database()}
        self.nodes = [own(Service(folder / f"n{n}", **table)) for n in range(scenario.nodes)]
        self.http_port, self.tcp_port = spare_port(), spare_port()
        if scenario.intake:
            doors = {"http": f"127.0.0.1:{self.http_port}", "tcp": f"127.0.0.1:{self.tcp_port}"}
            self.nodes[0].set(intake=doors)
        for node in self.nodes:
            node.start(patch=patch)

    def _address(self, name):
        if name in self.servers:
            return {"url": self.servers[name].url}
        return {"path": str(self.folder / f"{name}.ndjson")}

    def publish(self, entries):
        if self.scenario.intake:
            eventually(lambda: self._post(ndjson(entries)) == 202)
        else:
            self.redis.publish(entries)

    def _post(self, body):
        with contextlib.suppress(requests.ConnectionError), requests.Session() as session:
            session.trust_env = False
            return session.post(f"http://127.0.0.1:{self.http_port}/entries", body).status_code
        return None

    def received(self, name):
        """Each event that the sink took, as bytes."""
        if name in self.servers:
            return [line for post in self.servers[name].taken[:] for line in post.body.splitlines()]
        file = self.folder / f"{name}.ndjson"
        return file.read_bytes().splitlines() if file.exists() else []

    def totals(self):
        return sum((Counter(dict(node.report().totals)) for node in self.nodes), self.past_totals)

    def heal_sinks(self):
        for server in self.servers.values():
            server.answer = 200

    def _any_stage(self, roles=_STAGES):
        node, role = self.random.choice(self.nodes), self.random.choice(roles)
        if role == "intake":
            node = self.nodes[0]
        return node, eventually(lambda: node.pids(role))[-1]

    def _signal(self, pid, number):
        with contextlib.suppress(ProcessLookupError):  # Its group may have been restarted.
            os.kill(pid, number)

    def _answer(self, answer):
        if self.servers:
            self.random.choice(list(self.servers.values())).answer = answer

    # The faults.

    def kill_stage(self):
        self._signal(
            self._any_stage(_STAGES + ["intake"] * self.scenario.intake)[1], signal.SIGKILL
        )

    def hang_stage(self):
        node, pid = self._any_stage()
        self._signal(pid, signal.SIGSTOP)
        eventually(lambda: pid not in [process.pid for process in node.processes()])

    def pause_stage(self):
        _, pid = self._any_stage()
        self._signal(pid, signal.SIGSTOP)
        time.sleep(0.5)
        self._signal(pid, signal.SIGCONT)

    def kill_node(self):
        node = self.random.choice(self.nodes)
        for child in node.processes()[1:]:  # so that the counts read here are its last
            self._signal(child.pid, signal.SIGSTOP)
        node.report()
        self.past_totals += Counter(dict(node.report().totals))
        self.node_kills += 1
        node.close()
        node.start(patch=self.patch)

    def stop_node(self):
        node = self.random.choice(self.nodes)
        node.stop()
        for sink, count in node.logged("stopped")[-1]["dropped"].items():
            self.past_totals["sink_dropped", sink, "any"] += count
        self.past_totals["restarts", "any"] += node.logged("stopped")[-1]["restarts"]
        node.start(patch=self.patch)

    def pause_node(self):
        node = self.random.choice(self.nodes)
        node.signal_all(signal.SIGSTOP)
        time.sleep(3.5)  # past its lease
        node.signal_all(signal.SIGCONT)

    def reload(self):
        procs = {"shards": self.random.randint(1, 3), "delivery": self.random.randint(1, 2)}
        self.random.choice(self.nodes).reload(procs=procs)

    def restart_redis(self):
        self.redis.kill()
        time.sleep(self.random.random())
        self.redis.start()

    def fail_over(self):
        self.failover.replicate()
        self.redis = self.failover.fail()

    def crash_postgres(self):
        self.postgres.crash()
        self.postgres.start()

    def sink_refuses(self):
        self._answer(503)

    def sink_rejects(self):
        coin = Random(self.random.random())
        self._answer(lambda post: coin.choice([200, 200, 422, 500]))

    def sink_hangs(self):
        self._answer(HANG)

    def sink_trickles(self):
        self._answer(TRICKLE)

    def sink_is_slow(self):
        self._answer(Answer(200, after=0.4))
