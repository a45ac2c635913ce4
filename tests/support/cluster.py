"""A real Redis Cluster: three primaries, each with a replica."""

import contextlib
import re

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from tests.support.servers import RedisServer
from tests.support.waiting import eventually, spare_port


def ask(server, *words):
    """The reply as Redis gives it."""
    return server.client.execute_command("CLUSTER", *words)


class RedisCluster:
    def __init__(self, *config):
        buses = [spare_port() for _ in range(6)]
        common = "cluster-enabled yes", "cluster-node-timeout 2000", "repl-ping-replica-period 1"
        self.servers = [RedisServer(*common, f"cluster-port {bus}", *config) for bus in buses]
        primaries = self.servers[:3]
        third = -(-REDIS_CLUSTER_HASH_SLOTS // 3)
        for n, server in enumerate(primaries):
            last = min((n + 1) * third, REDIS_CLUSTER_HASH_SLOTS) - 1
            ask(server, "SET-CONFIG-EPOCH", n + 1)
            ask(server, "ADDSLOTSRANGE", n * third, last)
        for n, server in enumerate(self.servers):
            for other, bus in zip(self.servers[:n], buses, strict=False):
                ask(server, "MEET", "127.0.0.1", other.port, bus)
        eventually(lambda: all(self._count(b" master ", s) == 6 for s in self.servers))
        for primary, replica in zip(primaries, self.servers[3:], strict=True):
            ask(replica, "REPLICATE", ask(primary, "MYID"))
        eventually(lambda: all(map(self._is_ready, self.servers)))
        hosts = (spare_port(), self.servers[0].port)  # One is down, and the rest are not named.
        self.url = "redis+cluster://" + ",".join(f"127.0.0.1:{port}" for port in hosts)

    def owner(self, key="logmq"):
        return eventually(lambda: next((s for s in self._living() if self._has(s, key)), None))

    def replica(self, key="logmq"):
        """Returns once it has all that the primary had."""
        info = self.owner(key).client.info("replication")
        (replica,) = (server for server in self.servers if server.port == info["slave0"]["port"])
        eventually(lambda: replica.client.info()["slave_repl_offset"] >= info["master_repl_offset"])
        return replica

    @contextlib.contextmanager
    def moving(self, key="logmq"):
        """Inside, the key's slot is half moved: all of it but that key has."""
        old = self.owner(key)
        slot = key_slot(key.encode())
        primaries = [s for s in self._living() if s.client.role()[0] == b"master"]
        new = next(server for server in primaries if server is not old)

        def move(keys):
            if keys:
                old.client.migrate("127.0.0.1", new.port, keys, 0, 20_000)

        ask(new, "SETSLOT", slot, "IMPORTING", ask(old, "MYID"))
        ask(old, "SETSLOT", slot, "MIGRATING", ask(new, "MYID"))
        move([k for k in ask(old, "GETKEYSINSLOT", slot, 10**6) if k != key.encode()])
        yield
        move(ask(old, "GETKEYSINSLOT", slot, 10**6))
        for server in (new, *primaries):
            ask(server, "SETSLOT", slot, "NODE", ask(new, "MYID"))

    def close(self):
        for server in self.servers:
            server.close()

    def _living(self):
        return [server for server in self.servers if server.process.poll() is None]

    def _has(self, server, key):
        with contextlib.suppress(redis.RedisError):
            return server.client.exists(key) >= 0
        return False

    def _count(self, role, server):
        return re.sub(b"myself,|,nofailover", b"", ask(server, "NODES")).count(role)

    def _is_ready(self, server):
        return (
            server.client.info("replication").get("master_link_status", "up") == "up"
            and b"cluster_state:ok" in ask(server, "INFO")
            and self._count(b" slave ", server) == 3
        )
