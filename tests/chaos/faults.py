"""The faults that can be done to a world. A scenario names each by its method."""

import contextlib
import os
import resource
import signal
import sqlite3
import time
from collections import Counter
from random import Random

import psutil
import psycopg

from tests.chaos.world import World
from tests.support.partitions import with_partitions
from tests.support.sink import HANG, TRICKLE, Answer
from tests.support.waiting import eventually

_STAGES = ["batcher", "shard", "delivery", "collector"]
_SCRIPTS = [
    "read",
    "judge",
    "settle",
    "take",
    "check_order",
    "relay",
    "collect",
    "publish",
    "renew",
]


def _open_files(node):
    with contextlib.suppress(psutil.NoSuchProcess):
        return {file.path for process in node.processes() for file in process.open_files()}
    return set()


class Faults(World):
    def _any_stage(self, roles=_STAGES):
        node = self.random.choice(self.nodes)
        role = self.random.choice(roles)
        if role in ("intake", "source"):
            node = self.nodes[0]
        return node, self.random.choice(eventually(lambda: node.pids(role)))

    def _signal(self, pid, number):
        with contextlib.suppress(ProcessLookupError):  # Its group may have been restarted.
            os.kill(pid, number)

    def _answer(self, answer):
        if self.servers:
            self.random.choice(list(self.servers.values())).answer = answer

    def _sql(self, postgres=None, sqlite=None, clickhouse=None):
        if self.scenario.store == "clickhouse":
            self.store_server.run(clickhouse, self.nodes[0].table["store"]["url"])
        elif self.scenario.store == "postgres":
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

    def stall_shards(self):
        """Stalls them for longer than a node with short timeouts waits."""
        node = self.random.choice(self.nodes)
        shards = eventually(lambda: node.pids("shard"))[: self.random.choice([1, 3])]
        for pid in shards:
            self._signal(pid, signal.SIGSTOP)
        self.publish(self.upcoming)
        time.sleep(2.5)
        for pid in shards:
            self._signal(pid, signal.SIGCONT)

    def lose_node(self):
        """Kills a node with entries unjudged, until a node with short timeouts takes them."""
        node = self.random.choice(self.nodes[1:])
        half = len(self.upcoming) // 2
        for pid in node.pids("shard"):
            self._signal(pid, signal.SIGSTOP)
        self.publish(self.upcoming[:half])
        time.sleep(0.3)
        self._kill(node)
        self.publish(self.upcoming[half:])
        time.sleep(self.random.choice([2, 8]))
        node.start(patch=self.patch)

    def kill_node(self):
        self._kill(node := self.random.choice(self.nodes))
        node.start(patch=self.patch)

    def _kill(self, node):
        for child in node.processes()[1:]:  # so that the counts read here are its last
            self._signal(child.pid, signal.SIGSTOP)
        node.report()
        self.past_totals += Counter(dict(node.report().totals))
        self.node_kills += 1
        node.close()

    def change_partitions(self):
        for node in self.nodes:
            self.random.choice([self._kill, self._stop])(node)
        count = self.random.choice([n for n in (1, 2, 3, 5) if n != self.partition_count])
        for node in self.nodes:
            with_partitions(node, count).start(patch=self.patch)

    def stop_node(self):
        self._stop(node := self.random.choice(self.nodes))
        node.start(patch=self.patch)

    def _stop(self, node):
        node.stop()
        for sink, count in node.logged("stopped")[-1]["dropped"].items():
            self.past_totals["sink_dropped", sink, "any"] += count
        self.past_totals["restarts", "any"] += node.logged("stopped")[-1]["restarts"]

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
        time.sleep(self.random.choice([0.1, 1, 3]))  # The last outlasts a short lease.
        self.redis.start()

    def fail_over(self):
        self.failover.replicate()
        self.redis = self.failover.fail()

    def fail_over_as_planned(self):
        self.redis = self.failover.fail_over_as_planned()

    def fail_over_losing_writes(self):
        """The replica has all that senders were told it has, but not the verdicts and acks."""
        replica = self.failover.replica if self.failover else self.replica
        if not self.scenario.has_source:
            batchers = [pid for node in self.nodes for pid in node.pids("batcher")]
            for pid in batchers:
                self._signal(pid, signal.SIGSTOP)
            self.publish(self.upcoming)
        self.redis.await_replica(replica)
        replica.client.replicaof("NO", "ONE")
        if self.scenario.has_source:
            self.publish(self.upcoming)
        else:
            for pid in batchers:
                self._signal(pid, signal.SIGCONT)
        time.sleep(self.random.choice([0.05, 0.5]))
        if self.failover:
            self.failover.announce()
        else:
            self.address.target = replica.port
        self.redis.kill()
        self.redis = replica

    def lose_replies(self):
        names = self.random.sample(_SCRIPTS, 4)
        self.address.lose_replies_to(*(f'.{name}"'.encode() for name in names), times=2)

    def rabbitmq_alarm(self):
        with self.shared.rabbit.alarm():
            if self.scenario.way_in != "rabbitmq":  # or this would be blocked too
                self._meanwhile()
            time.sleep(2.5)

    def crash_store(self):
        self.store_server.crash()
        self.store_server.start()

    def too_many_parts(self):
        self._sql(clickhouse="ALTER TABLE logmq_entries MODIFY SETTING parts_to_throw_insert = 1")
        self._meanwhile()
        self._sql(clickhouse="ALTER TABLE logmq_entries RESET SETTING parts_to_throw_insert")

    def kill_source(self):
        self._signal(self._any_stage(["source"])[1], signal.SIGKILL)

    def cut_pubsub(self):
        self.pubsub_line.cut()

    def stall_pubsub(self):
        self.pubsub_line.mutes_all = True
        self.pubsub_line.mute()
        self._meanwhile()
        time.sleep(self.random.choice([1, 7]))
        self.pubsub_line.mutes_all = False
        self.pubsub_line.cut()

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
            clickhouse="ALTER TABLE logmq_entries ADD CONSTRAINT no CHECK 0",
        )
        self._meanwhile()
        drop = "ALTER TABLE logmq_entries DROP CONSTRAINT no"
        self._sql(sqlite="DROP TRIGGER no", postgres=drop, clickhouse=drop)

    def fill_disk(self):
        """Under the buffers and the file sinks."""
        _, pid = self._any_stage(["delivery"])
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            self._meanwhile()
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    def remove_buffers(self):
        node = self.random.choice(self.nodes)

        def is_steady():
            """A failover just before this may yet have the stages killed."""
            pids = node.pids("delivery")
            time.sleep(2)
            return node.report().state == "ready" and node.pids("delivery") == pids

        eventually(is_steady)
        buffers = list(node.folder.glob("state/buffers/*.sqlite"))
        eventually(lambda: {*map(str, buffers)} <= _open_files(node))
        before = len(node.logged("buffer_removed"))
        for file in buffers:
            file.unlink()
        # Until it is copied back, a crash would lose it.
        eventually(lambda: len(node.logged("buffer_removed")) == before + len(buffers))

    def bad_reload(self):
        node = self.random.choice(self.nodes)
        sinks = node.table["sinks"]
        before = len(node.logged("reload_refused"))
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
