"""A real redis-server that runs logmq's real scripts on the virtual clock, and can fail over."""

import contextlib
import heapq
import re
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import redis

from pipeline.broker.connection import SILENCE_TIMEOUT, Broker
from tests.simulation.scheduler import HostClock
from tests.support.servers import RedisServer

# The simulation starts in the year 2100.
EPOCH = 4_102_444_800
_HAND_TIME = (Path(__file__).parent / "hand_time.lua").read_text()


def server_of(key):
    """There are two servers. The first has the main stream and the odd partitions."""
    found = re.match(r"\{?logmq\.(\d+)", key if isinstance(key, str) else key.decode())
    return (int(found[1]) + 1) % 2 if found else 0


class Server(contextlib.AbstractContextManager):
    """The redis-server, which many runs share one after another."""

    def __init__(self):
        # In their compact form, hashes keep the order in which their fields were added.
        limits = ("hash-max-listpack-entries 1000000", "hash-max-listpack-value 1000000")
        self._server = RedisServer(*limits, "unixsocket redis.sock")
        path = str(self._server.folder / "redis.sock")
        self.client = redis.Redis(unix_socket_path=path, protocol=2)
        self._connection = redis.UnixDomainSocketConnection(path, protocol=2)
        self._hashes = {}

    def evaluate(self, source, keys, args):
        """Returns the script's reply, and the effects that hand_time.lua has listed."""
        if source not in self._hashes:
            head, _, rest = source.partition("\n")
            whole = f"{head}\n{_HAND_TIME}\nreturn {{(function()\n{rest}\nend)(), effects}}"
            self._hashes[source] = self.client.script_load(whole)
        words = ("EVALSHA", self._hashes[source], len(keys), *keys, *args)
        self._connection.send_command(*words, check_health=False)
        return self._connection.read_response()

    def __exit__(self, *_):
        self._connection.disconnect()
        self.client.close()
        self._server.close()


class Effect(NamedTuple):
    at: float
    server: int
    what: str
    subject: str
    value: bytes = b""


class RedisHost:
    """The primaries as the nodes see them. Their replicas are up to date, except during `lag`.

    One fault comes at a time, to the server that is `faulty`.
    """

    def __init__(self, server, scheduler):
        self.client = server.client
        self.client.flushall()
        self._server = server
        self._scheduler = scheduler
        self.clock_offsets = [0, 0]
        self.latency = 0.001
        # This has what happened to the streams and the destinations, less what a failover undid.
        self.history = []
        self.has_lost_writes = False
        self.generations = [0, 0]
        self.faulty = 0
        self.down_until = 0
        self.frozen_until = 0
        self.replicated_length = None
        self._replica = {}
        self._expiries = [[], []]

    @property
    def is_healthy(self):
        is_up = self._scheduler.now >= max(self.down_until, self.frozen_until)
        return is_up and self.replicated_length is None

    def lag(self):
        """From now on the replica gets nothing."""
        client = self.client
        self._replica = {key: (client.pexpiretime(key), client.dump(key)) for key in self._keys()}
        self.replicated_length = len(self.history)

    def fail_over(self):
        for key in self._keys():
            self.client.delete(key)
        for key, (expires_at, value) in self._replica.items():
            self.client.restore(key, max(0, expires_at), value, absttl=True)
            if expires_at > 0:
                heapq.heappush(self._expiries[self.faulty], (expires_at, key))
        unreplicated = self.history[self.replicated_length :]
        self.history[self.replicated_length :] = [
            e for e in unreplicated if e.server != self.faulty
        ]
        self.replicated_length = None
        self.has_lost_writes = True
        self.generations[self.faulty] += 1

    def _keys(self):
        return sorted(key for key in self.client.keys("*") if server_of(key) == self.faulty)

    def evaluate(self, source, keys, args):
        now = self._scheduler.now
        server = server_of(keys[0])
        now_us = round((EPOCH + now + self.clock_offsets[server]) * 1e6)
        expiries = self._expiries[server]
        while expiries and expiries[0][0] <= now_us // 1000:
            at, key = heapq.heappop(expiries)
            if self.client.pexpiretime(key) == at:
                self.client.delete(key)
        reply, effects = self._server.evaluate(source, [*keys, now_us], args)
        for what, subject, *value in effects:
            if what == b"expire":
                heapq.heappush(expiries, (int(value[0]), subject))
            else:
                self.history.append(Effect(now, server, what.decode(), subject.decode(), *value))
        return reply


class SimulatedBroker(Broker):
    """logmq's own connection, with the network beneath it replaced."""

    def __init__(self, host, process, settings, node=""):
        super().__init__(settings.redis, settings.broker, node)
        self._host = host
        self._process = process
        self._scheduler = process.scheduler
        self._generations = {}
        self.clock = HostClock(process.scheduler, EPOCH)

    def call(self, name, run):
        host = self._host
        scheduler = self._scheduler
        process = self._process
        server = server_of(self.stream)
        process.step(f"before {name}")
        scheduler.sleep(host.latency * scheduler.random.random())
        if server == host.faulty:
            self._meet_fault(name, run)
        if self._generations.get(server) != host.generations[server]:
            self._generations[server] = host.generations[server]
            self._count_connection()
        reply = run()
        scheduler.note(process.name, self.stream, name, _digest(reply))
        if process.loses_reply_to and process.loses_reply_to.is_sprung_by(name):
            process.loses_reply_to = None
            if scheduler.random.random() < 0.3:
                self._time_out(name)
            scheduler.note(process.name, "loses that reply")
            raise redis.ConnectionError("Connection reset by peer")
        scheduler.sleep(host.latency * scheduler.random.random())
        process.step(f"after {name}")
        return reply

    def _meet_fault(self, name, run):
        host = self._host
        scheduler = self._scheduler
        if scheduler.now < host.down_until:
            raise redis.ConnectionError("Connection refused")
        if scheduler.now < host.frozen_until - SILENCE_TIMEOUT:
            # A frozen Redis still runs what it was sent, though the caller has long given up.
            scheduler.after(host.frozen_until - scheduler.now, partial(self._run_late, name, run))
            self._time_out(name)
        scheduler.sleep(max(0, host.frozen_until - scheduler.now))

    def _time_out(self, name):
        self._scheduler.sleep(SILENCE_TIMEOUT)
        self._scheduler.note(self._process.name, name, "times out")
        raise redis.TimeoutError("Timeout reading from socket")

    def _run_late(self, name, run):
        with contextlib.suppress(redis.ResponseError):
            self._scheduler.note(self._process.name, name, "runs late", _digest(run()))

    def _client_at(self, server):
        return _Client(self, self._host)

    def _disconnect(self):
        self._generations.clear()


class _Client:
    """Stands in for redis-py's client. Any plain command goes on to the real one."""

    def __init__(self, broker, host):
        self.call = broker.call
        self._server = server_of(broker.stream)
        self._host = host

    def register_script(self, source):
        name = source.rpartition(".")[2].rstrip("')")
        return lambda keys, args, client: client.call(
            name, partial(self._host.evaluate, source, keys, args)
        )

    def role(self):
        return self.call("ROLE", lambda: [b"master", 0, ["replica"]])

    def wait(self, count, timeout_ms):
        host = self._host
        return self.call(
            "WAIT", lambda: int(host.replicated_length is None or host.faulty != self._server)
        )

    @contextlib.contextmanager
    def pipeline(self, transaction):
        with self._host.client.pipeline(transaction) as pipe:
            pipe.execute = partial(self.call, "pipeline", pipe.execute)
            yield pipe

    # The next three take the chance out of the order of their replies.

    def scan(self, cursor, match, count):
        return self.call("scan", lambda: (0, sorted(self._host.client.keys(match))))

    def hscan_iter(self, *args, **options):
        return self.call("hscan", lambda: sorted(self._host.client.hscan_iter(*args, **options)))

    def smembers(self, key):
        return self.call("smembers", lambda: sorted(self._host.client.smembers(key)))

    def __getattr__(self, name):
        command = getattr(self._host.client, name)
        return lambda *args, **options: self.call(name, partial(command, *args, **options))


def _digest(reply):
    match reply:
        case [bytes() as text, *_]:
            pass
        case _:
            text = repr(reply).encode()
    return text.decode() if len(text) < 300 else f"{text[:280].decode()}... {zlib.crc32(text):x}"
