"""The servers, nodes and sinks of one run."""

import contextlib
import functools
import time
from collections import Counter
from random import Random

import requests

from tests.chaos.scenario import Scenario
from tests.support.entries import ndjson
from tests.support.proxy import LossyRelay, Relay
from tests.support.pubsub import EMULATOR
from tests.support.servers import Failover, RedisServer
from tests.support.service import Service
from tests.support.sink import HttpSink
from tests.support.waiting import eventually, spare_port


class SharedServers:
    """Those that are slow to start serve every run. Each starts when it is first needed."""

    def __init__(self, start):
        self._start = functools.cache(start)

    def __getattr__(self, name):
        return self._start(name)


class World:
    def __init__(self, scenario: Scenario, random: Random, folder, own, shared, patch=None):
        self.scenario = scenario
        self.random = random
        self.folder = folder
        self.shared = shared
        self.patch = patch
        self._own = own
        self.line = None
        self.pubsub_line = None
        self.queues = {}
        self.redis = own(RedisServer(durable=True))
        self.failover = own(Failover(self.redis)) if scenario.redis == "sentinel" else None
        url = (self.failover or self.redis).url
        if scenario.redis == "address":  # as a hosted Redis has it
            self.replica = own(self.redis.new_replica())
            self.address = own(LossyRelay(self.redis.port))
            url = f"redis://127.0.0.1:{self.address.port}"
        self.servers = {s["name"]: own(HttpSink()) for s in scenario.sinks if "type" not in s}
        self.past_totals = Counter()
        self.node_kills = 0
        self.upcoming = []

        table = scenario.settings | {"redis": {"url": url}}
        table["sinks"] = [sink | self._address(sink) for sink in scenario.sinks]
        if scenario.store != "sqlite":
            self.store_server = getattr(shared, scenario.store)
            table["store"] = {"url": self.store_server.new_database()}
        self.nodes = [own(Service(folder / f"n{n}", **table)) for n in range(scenario.nodes)]
        self.http_port = spare_port()
        self.tcp_port = spare_port()
        if scenario.intake:
            doors = {"http": f"127.0.0.1:{self.http_port}", "tcp": f"127.0.0.1:{self.tcp_port}"}
            self.nodes[0].set(intake=doors)
        if scenario.has_source:
            self.nodes[0].set(source=self._new_queue("source", scenario.way_in))
        self._declared_at = time.monotonic()
        for node in self.nodes:
            if self.pubsub_line:
                node.env[EMULATOR] = f"127.0.0.1:{self.pubsub_line.port}"
            node.start(patch=patch)

    @property
    def partition_count(self):
        return self.nodes[0].table["broker"]["partitions"]

    def _address(self, sink):
        name = sink["name"]
        kind = sink.get("type")
        if name in self.servers:
            return {"url": self.servers[name].url}
        if kind == "file":
            return {"path": str(self.folder / f"{name}.ndjson")}
        keys = self._new_queue(name, kind)
        return {"routing_key" if key == "queue" else key: value for key, value in keys.items()}

    def _new_queue(self, name, kind):
        if kind == "sqs":
            queue = self.shared.sqs.new_queue(100, VisibilityTimeout="10")
            self.queues[name] = queue
            return queue.source
        if kind == "pubsub":
            self.pubsub_line = self.pubsub_line or self._own(Relay(self.shared.pubsub.port))
            queue = self.shared.pubsub.new_queue(deliveries=len(self.scenario.faults) + 1)
            self.queues[name] = queue
            return queue.source
        rabbit = self.shared.rabbit
        self.line = self.line or self._own(Relay(rabbit.port))
        queue = rabbit.new_queue(deliveries=len(self.scenario.faults) + 1)
        self.queues[name] = queue
        return queue.source | {"url": rabbit.url_at(self.line.port)}

    def publish(self, entries):
        if not entries:  # The last fault has none that are next.
            return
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
