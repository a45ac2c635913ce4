"""The servers, nodes and sinks of one run, and the faults that can be done to them."""

import contextlib
import functools
import os
import resource
import signal
import sqlite3
import time
from collections import Counter
from random import Random

import psutil
import psycopg
import requests

from tests.chaos.scenario import Scenario
from tests.support.entries import ndjson
from tests.support.proxy import Relay
from tests.support.servers import Failover, RedisServer
from tests.support.service import Service
from tests.support.sink import HANG, TRICKLE, Answer, HttpSink
from tests.support.waiting import eventually, spare_port

_STAGES = ["batcher", "shard", "delivery", "collector"]


def _open_files(node):
    with contextlib.suppress(psutil.NoSuchProcess):
        return {file.path for process in node.processes() for file in process.open_files()}
    return set()


class SharedServers:
    """Those that are slow to start serve every run. Each starts when it is first needed."""

    def __init__(self, start):
        self._start = functools.cache(start)

    def __getattr__(self, name):
        return self._start(name)


class World:
    def __init__(self, scenario: Scenario, random: Random, folder, own, shared, patch=None):
        self.scenario, self.random, self.folder = scenario, random, folder
        self.shared, self.patch, self._own = shared, patch, own
        self.line, self.queues = None, {}
        self.redis = own(RedisServer(durable=True))
        self.failover = own(Failover(self.redis)) if scenario.failover else None
        self.servers = {s["name"]: own(HttpSink()) for s in scenario.sinks if "type" not in s}
        self.past_totals, self.node_kills = Counter(), 0
        self.upcoming = []

        table = scenario.settings | {"redis": {"url": (self.failover or self.redis).url}}
        table["sinks"] = [sink | self._address(sink) for sink in scenario.sinks]
        if scenario.postgres:
            table["store"] = {"url": shared.postgres.new_database()}
        self.nodes = [own(Service(folder / f"n{n}", **table)) for n in range(scenario.nodes)]
        self.http_port, self.tcp_port = spare_port(), spare_port()
        if scenario.intake:
            doors = {"http": f"127.0.0.1:{self.http_port}", "tcp": f"127.0.0.1:{self.tcp_port}"}
            self.nodes[0].set(intake=doors)
        if scenario.has_source:
            self.nodes[0].set(source=self._new_queue("source", scenario.way_in))
        self._declared_at = time.monotonic()
        for node in self.nodes:
            node.start(patch=patch)

    def _address(self, sink):
        name, kind = sink["name"], sink.get("type")
        if name in self.servers:
            return {"url": self.servers[name].url}
        if kind == "file":
            return {"path": str(self.folder / f"{name}.ndjson")}
        keys = self._new_queue(name, kind)
        return {"routing_key" if key == "queue" else key: value for key, value in keys.items()}

    def _new_queue(self, name, kind):
        if kind == "sqs":
            queue = self.queues[name] = self.shared.sqs.new_queue(100, VisibilityTimeout="10")
            return queue.source
        rabbit = self.shared.rabbit
        self.line = self.line or self._own(Relay(rabbit.port))
        queue = self.queues[name] = rabbit.new_queue(deliveries=len(self.scenario.faults) + 1)
        return queue.source | {"url": rabbit.url_at(self.line.port)}

    def publish(self, entries):
        if source := self.queues.get("source"):
            source.publish(entries)
        elif self.scenario.intake:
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
        if name in self.queues:
            return self.queues[name].take()
        file = self.folder / f"{name}.ndjson"
        return file.read_bytes().splitlines() if file.exists() else []

    def totals(self):
        return sum((Counter(dict(node.report().totals)) for node in self.nodes), self.past_totals)

    def heal_sinks(self):
        for server in self.servers.values():
            server.answer = 200

    def _any_stage(self, roles=_STAGES):
        node, role = self.random.choice(self.nodes), self.random.choice(roles)
        if role in ("intake", "source"):
            node = self.nodes[0]
        return node, eventually(lambda: node.pids(role))[-1]

    def _signal(self, pid, number):
        with contextlib.suppress(ProcessLookupError):  # Its group may have been restarted.
            os.kill(pid, number)

    def _answer(self, answer):
        if self.servers:
            self.random.choice(list(self.servers.values())).answer = answer

    def _sql(self, postgres, sqlite=None):
        if self.scenario.postgres:
            with psycopg.connect(self.nodes[0].table["store"]["url"], autocommit=True) as db:
                db.execute(postgres)
        else:
            path = self.nodes[0].folder / "state/logs.sqlite"
            with contextlib.closing(sqlite3.connect(path, timeout=60)) as db:
                db.executescript(sqlite)

    def _meanwhile(self):
        """Publishes some of the entries that are next, while a fault lasts."""
        if some := self.upcoming[:50]:
            self.publish(some)
        time.sleep(self.random.choice([0.3, 1.5]))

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

    def switch_over(self):
        self.redis = self.failover.switch()
        time.sleep(1)  # Until then the intake may still write to the old primary.

    def crash_postgres(self):
        self.shared.postgres.crash()
        self.shared.postgres.start()

    def kill_source(self):
        self._signal(self._any_stage(["source"])[1], signal.SIGKILL)

    def cut_rabbitmq(self):
        self.line.cut()

    def kill_rabbitmq(self):
        # RabbitMQ 3.10 may never bring back a quorum queue that was only a moment old.
        time.sleep(max(0, self._declared_at + 2 - time.monotonic()))
        self.shared.rabbit.kill()
        self.shared.rabbit.start()
        for queue in self.queues.values():
            eventually(queue.is_usable)

    def cut_postgres(self):
        self._sql(
            postgres="SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )

    def store_refuses_all(self):
        self._sql(
            sqlite="CREATE TRIGGER no BEFORE INSERT ON entries "
            "BEGIN SELECT RAISE(ABORT, 'no'); END",
            postgres="ALTER TABLE logmq_entries ADD CONSTRAINT no CHECK (false) NOT VALID",
        )
        self._meanwhile()
        self._sql(sqlite="DROP TRIGGER no", postgres="ALTER TABLE logmq_entries DROP CONSTRAINT no")

    def fill_disk(self):
        """Under the buffers and the file sinks."""
        _, pid = self._any_stage(["delivery"])
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            self._meanwhile()
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    def remove_buffers(self):
        node = self.random.choice(self.nodes)
        eventually(lambda: node.report().state == "ready")
        buffers = list(node.folder.glob("state/buffers/*.sqlite"))
        eventually(lambda: {*map(str, buffers)} <= _open_files(node))
        before = len(node.logged("buffer_removed"))
        for file in buffers:
            file.unlink()
        # Until it is copied back, a crash would lose it.
        eventually(lambda: len(node.logged("buffer_removed")) == before + len(buffers))

    def bad_reload(self):
        node = self.random.choice(self.nodes)
        sinks, before = node.table["sinks"], len(node.logged("reload_refused"))
        node.set(sinks=[*sinks, {"name": "new", "url": "http://${HOST}/"}])
        node.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(node.logged("reload_refused")) > before)
        node.set(sinks=sinks)

    def sink_rejects_all(self):
        self._answer(400)

    def sink_drops_connections(self):
        for server in self.servers.values():
            server.hang_up()

    def sink_refuses(self):
        self._answer(503)

    def sink_rejects(self):
        coin = Random(self.random.random())
        self._answer(lambda post: coin.choice([200, 200, 422, 500]))

    def sink_hangs(self):
        self._answer(HANG)

    def sink_trickles(self):
        self._answer(TRICKLE)

    def sink_throttles(self):
        self._answer(lambda post: 429 if self.random.random() < 0.5 else 200)

    def sink_is_slow(self):
        self._answer(Answer(200, after=0.4))
