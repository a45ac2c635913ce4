"""A real redis-server that runs logmq's real scripts on the virtual clock, and can fail over."""

import contextlib
import heapq
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import redis

from pipeline.broker.connection import SILENCE_TIMEOUT, Broker
from tests.support.servers import RedisServer

# The simulation starts in the year 2100.
EPOCH = 4_102_444_800
_HAND_TIME = (Path(__file__).parent / "hand_time.lua").read_text()
_COPY_ALL = (
    "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end"
)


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
    what: str
    subject: str
    value: bytes = b""


class RedisHost:
    """The primary as the nodes see it. Its replica is up to date, except during `lag`."""

    def __init__(self, server, scheduler):
        self.client = server.client
        self.client.flushall()
        self._server = server
        self._scheduler = scheduler
        self.clock_offset = 0
        self.latency = 0.001
        # This has what happened to the stream and the destinations, less what a failover undid.
        self.history = []
        self.has_lost_writes = False
        self.generation = 0
        self.down_until = 0
        self.frozen_until = 0
        self.replicated_length = None
        self._expiries = []

    @property
    def is_healthy(self):
        is_up = self._scheduler.now >= max(self.down_until, self.frozen_until)
        return is_up and self.replicated_length is None

    @property
    def unix_time(self):
        return EPOCH + self._scheduler.now + self.clock_offset

    def lag(self):
        """From now on the replica gets nothing."""
        self.client.eval(_COPY_ALL, 0)
        self.replicated_length = len(self.history)

    def catch_up(self):
        self.client.execute_command("SELECT", 1)
        self.client.flushdb()
        self.client.execute_command("SELECT", 0)
        self.replicated_length = None

    def fail_over(self):
        self.client.swapdb(0, 1)
        del self.history[self.replicated_length :]
        self.catch_up()
        self.has_lost_writes = True
        self.generation += 1
        for key in sorted(self.client.keys()):
            if (at := self.client.pexpiretime(key)) > 0:
                heapq.heappush(self._expiries, (at, key))

    def evaluate(self, source, keys, args):
        now_us = round(self.unix_time * 1e6)
        while self._expiries and self._expiries[0][0] <= now_us // 1000:
            at, key = heapq.heappop(self._expiries)
            if self.client.pexpiretime(key) == at:
                self.client.delete(key)
        reply, effects = self._server.evaluate(source, [*keys, now_us], args)
        for what, subject, *value in effects:
            if what == b"expire":
                heapq.heappush(self._expiries, (int(value[0]), subject))
            else:
                self.history.append(
                    Effect(self._scheduler.now, what.decode(), subject.decode(), *value)
                )
        return reply


class SimulatedBroker(Broker):
    """logmq's own connection, with the network beneath it replaced."""

    def __init__(self, host, process, settings, node="", caller=None):
        super().__init__(settings.redis, settings.broker, node, caller=caller)
        self._host = host
        self._process = process
        self._scheduler = process.scheduler
        self._generation = None
        self._client = _Client(self, host)
        self.loses_reply_to = None

    def call(self, name, run):
        host = self._host
        scheduler = self._scheduler
        self._process.step(f"before {name}")
        scheduler.sleep(host.latency * scheduler.random.random())
        if scheduler.now < host.down_until:
            raise redis.ConnectionError("Connection refused")
        if scheduler.now < host.frozen_until - SILENCE_TIMEOUT:
            # A frozen Redis still runs what it was sent, though the caller has long given up.
            scheduler.after(host.frozen_until - scheduler.now, partial(self._run_late, name, run))
            self._time_out(name)
        scheduler.sleep(max(0, host.frozen_until - scheduler.now))
        if self._generation != host.generation:
            self._generation = host.generation
            self._count_connection()
        reply = run()
        scheduler.note(self._process.name, name, _digest(reply))
        if self.loses_reply_to and self.loses_reply_to.is_sprung_by(name):
            self.loses_reply_to = None
            if scheduler.random.random() < 0.3:
                self._time_out(name)
            scheduler.note(self._process.name, "loses that reply")
            raise redis.ConnectionError("Connection reset by peer")
        scheduler.sleep(host.latency * scheduler.random.random())
        self._process.step(f"after {name}")
        return reply

    def _time_out(self, name):
        self._scheduler.sleep(SILENCE_TIMEOUT)
        self._scheduler.note(self._process.name, name, "times out")
        raise redis.TimeoutError("Timeout reading from socket")

    def _run_late(self, name, run):
        with contextlib.suppress(redis.ResponseError):
            self._scheduler.note(self._process.name, name, "runs late", _digest(run()))

    def _client_at(self, server):
        return self._client

    def _disconnect(self):
        self._generation = None


class _Client:
    """Stands in for redis-py's client. Any plain command goes on to the real one."""

    def __init__(self, broker, host):
        self._call = broker.call
        self._host = host

    def register_script(self, source):
        name = source.rpartition(".")[2].rstrip("')")
        return lambda keys, args, _: self._call(
            name, partial(self._host.evaluate, source, keys, args)
        )

    def role(self):
        return self._call("ROLE", lambda: [b"master", 0, ["replica"]])

    def wait(self, count, timeout_ms):
        return self._call("WAIT", lambda: int(self._host.replicated_length is None))

    def __getattr__(self, name):
        command = getattr(self._host.client, name)
        return lambda *args, **options: self._call(name, partial(command, *args, **options))


def _digest(reply):
    match reply:
        case [bytes() as text, *_]:
            pass
        case _:
            text = repr(reply).encode()
    return text.decode() if len(text) < 300 else f"{text[:280].decode()}... {zlib.crc32(text):x}"
