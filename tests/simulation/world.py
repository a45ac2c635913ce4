"""One run: the nodes, all that they depend on, a sender, and an operator who cleans up."""

from collections import Counter
from functools import partial
from math import inf
from random import Random

from pipeline.broker.overview import SILENT_AFTER
from pipeline.broker.replication import Replication
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.publish import by_partition, publish
from pipeline.errors import OutageError
from tests.simulation.faults import FAULTS
from tests.simulation.node import Node
from tests.simulation.redis_host import RedisHost, SimulatedBroker
from tests.simulation.scenario import DURATION, Scenario
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.services import UNSENDABLE, Queue, Sink, Store
from tests.simulation.subscription import Subscription

# Once the last fault is over, the fleet has this long to finish. It is under the minute after which
# a blocked alert is looked at again, so a lost wake-up fails the run.
_TIME_TO_FINISH = 55.0
# A heartbeat tells of the past, so a fleet that looks idle for a moment may not be.
_QUIET_TIME = 1.5
# The alert of a widespread failure may be waiting in Redis for batchers that have gone silent.
_QUIET_TIME_IF_WIDESPREAD = SILENT_AFTER + 2
_STREAMS = ["logmq", *(f"logmq.{number}" for number in range(4))]


class World:
    def __init__(self, seed, server, folder):
        self.random = Random(seed)
        self.scenario = Scenario(self.random)
        self.scheduler = Scheduler(self.random)
        random = self.random
        scheduler = self.scheduler
        self.redis = RedisHost(server, scheduler)
        self.redis.latency = random.choice([0.0005, 0.005, 0.02])
        self.frame_latency = random.choice([0.0005, 0.01])
        self.store = Store(scheduler, self.scenario.store_url)
        self.sinks = {
            sink["name"]: Sink(scheduler, sink["name"], random.choice([0.002, 0.05]))
            for sink in self.scenario.sinks
        }
        self.queue = Queue(scheduler, random.random() < 0.5, random.choice([3, inf, inf]))
        if self.scenario.has_leases:
            self.queue = Subscription(scheduler, self.queue.has_dead_letters)
        # The nodes have this number when they start next.
        self.partition_count = self.scenario.partition_count
        # While the sender or the operator relies on the number, it is not changed.
        self.is_using_partitions = False
        self.nodes = [Node(self, number, folder) for number in range(self.scenario.node_count)]
        self.counters = Counter()
        self.dead_letters = []
        self.purged = []
        self.has_killed_delivery = False
        self.unclean_stops = 0
        self._people = Process(scheduler, "people")
        self._is_all_sent = False
        self._is_finished = False

    def run(self):
        scheduler = self.scheduler
        for node in self.nodes:
            scheduler.after(
                self.random.choice([0, 0, self.random.uniform(0, DURATION)]), node.start
            )
        for at, kind in self.scenario.faults:
            scheduler.after(at, partial(self._strike, kind))
        self._people.spawn(self._send_traffic)
        try:
            scheduler.run_until(DURATION)
            self._finish()
            self._stop()
        finally:
            for process in (self._people, *self.nodes):
                process.kill()

    def _strike(self, kind):
        self.scheduler.note("fault", kind)
        FAULTS[kind](self)

    def _connect(self):
        broker = SimulatedBroker(self.redis, self._people, self.nodes[0].settings)
        broker = broker.with_partitions(self.partition_count)
        return Replication(broker, is_allowed=True)

    def _has_its_partitions(self):
        count, change = self.redis.client.mget("{logmq}:logmq:partitions", "{logmq}:logmq:change")
        return not change and int(count or 1) == self.partition_count

    def _send_traffic(self):
        """As a sender should, it sends a burst again until the replica has confirmed it."""
        scheduler = self.scheduler
        scenario = self.scenario
        for at, bodies in scenario.bursts:
            scheduler.sleep(max(0, at - scheduler.now))
            if scenario.has_source:
                self.queue.add(bodies)
                continue
            while scenario.sends_to_partitions and not self._has_its_partitions():
                scheduler.sleep(0.2)
            self.is_using_partitions = scenario.sends_to_partitions
            replication = self._connect()
            count = self.partition_count if scenario.sends_to_partitions else 1
            for partition, own in by_partition(bodies, count).items():
                while not self._send(replication.at(partition), own):
                    scheduler.sleep(0.2)
            self.is_using_partitions = False
        self._is_all_sent = True

    def _send(self, replication, bodies):
        is_confirmed = self.scenario.has_copies or self.scenario.loses_writes
        if not (is_confirmed or self.redis.is_healthy):
            return False
        try:
            publish(replication.broker, bodies)
            if is_confirmed:
                replication.confirm()
        except OutageError:
            return False
        return True

    def _finish(self):
        for node in self.nodes:
            for stage in node.living():
                stage.trap = None
        self._people.spawn(self._operate)
        # The longest fault lasts 12 seconds.
        deadline = DURATION + 12 + _TIME_TO_FINISH + 30 * self.scenario.changes_partitions
        while not self._is_finished:
            is_in_time = self.scheduler.now < deadline + self._time_for_small_digests()
            assert is_in_time, f"it never finished: {self._what_is_left()}"
            self.scheduler.run_until(self.scheduler.now + 0.5)

    def _time_for_small_digests(self):
        """A digest holds at most its sink's share of the window, so a tiny one needs many."""
        window = max(sink.get("digest_window", 0) for sink in self.scenario.sinks)
        share = min(node.plan.share for node in self.nodes)
        return window * len(self.scenario.attempts) / share if share < 5 else 0

    def _operate(self):
        """Replays or purges the dead letters, since they count toward a source's bound."""
        replays = self.random.random() < 0.5
        replayed = set()
        busy_at = self.scheduler.now
        may_be_widespread = self.scenario.has_partitions and self.scenario.tenant_count > 1
        quiet_time = _QUIET_TIME_IF_WIDESPREAD if may_be_widespread else _QUIET_TIME
        while self.scheduler.now < busy_at + quiet_time:
            self.scheduler.sleep(0.5)
            broker = self._connect().broker
            if self._what_is_left() or self.redis.client.xlen(broker.dead_stream):
                busy_at = self.scheduler.now
            is_calm = self.redis.is_healthy and self._is_all_sent and self._has_its_partitions()
            if not is_calm:
                continue
            for letter in list(dead_letters.scan(broker)):
                self.dead_letters.append(letter)
                is_hopeless = not letter.sinks_given_up or UNSENDABLE.encode() in letter.body
                replay = replays and not is_hopeless and letter.body not in replayed
                replayed.add(letter.body)
                if not replay:
                    self.purged.append(letter)
                dead_letters.remove(broker, [letter.id], replay=replay)
                busy_at = self.scheduler.now
        self._is_finished = True

    def _what_is_left(self):
        nodes = self.nodes
        deliveries = [stage for node in nodes for stage in node.living("delivery")]
        left = {
            "faults": not self.redis.is_healthy,
            "traffic": not self._is_all_sent,
            "queue": not self.queue.is_empty,
            "partitions": not self._has_its_partitions(),
            "streams": {key: n for key in _STREAMS if (n := self.redis.client.xlen(key))},
            "transfers": self.scenario.has_partitions and self.redis.client.keys("*:transfers:*"),
            "stopped nodes": not all(node.is_ready for node in nodes),
            "events": any(map(_may_hold_events, deliveries)),
        }
        return {name: value for name, value in left.items() if value}

    def _stop(self):
        self.scheduler.note("people", "stop the nodes")
        for node in self.nodes:
            node.stop()
        while any(node.is_running for node in self.nodes):
            self.scheduler.run_until(self.scheduler.now + 0.1)


def _may_hold_events(delivery):
    """A stalled process may have taken events since its last heartbeat."""
    heartbeat = delivery.heartbeat
    if not heartbeat or delivery.monotonic() - heartbeat.at > _QUIET_TIME / 2:
        return True
    return any(sink.may_hold_events for sink in heartbeat.sinks.values())
