"""Each contender drains the same bodies to the same kind of sink, and is checked for loss."""

import contextlib
import json
import socket
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.servers import RedisServer, run_syslog_ng, spawn
from tests.support.service import Service, http
from tests.support.sink import Answer, HttpSink
from tests.support.waiting import eventually, spare_port


@dataclass
class Run:
    rate: float
    cpu: dict = field(default_factory=dict)  # µs per entry, by process
    peak_mb: float = 0


class CountingSink(HttpSink):
    def __init__(self, delay=0):
        reply = Answer(200, delay) if delay else 200
        self.count = 0

        def answer(post):
            self.count += post.body.rstrip(b"\n").count(b"\n") + 1
            return reply

        super().__init__(answer)

    def rate(self, count, meanwhile=lambda: None):
        eventually(lambda: meanwhile() or self.count >= count, timeout=600)
        return count / (self.posts[-1].at - self.posts[0].at)

    def check_all_arrived(self, count):
        arrived = set()
        for post in self.posts:
            for line in map(json.loads, post.body.splitlines()):
                arrived.add(line.get("data", line)["attempt"]["id"])
        assert len(arrived) == count, f"{count - len(arrived)} entries never arrived"


@contextlib.contextmanager
def stage(*, durable=False):
    """Yields a folder, a Redis, and a function that registers things to close."""
    with tempfile.TemporaryDirectory(prefix="logmq-bench-") as folder, contextlib.ExitStack() as s:

        def own(thing):
            return s.enter_context(contextlib.closing(thing))

        yield Path(folder), own(RedisServer(durable=durable)), own


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def memory_mb(service):
    return sum(process.memory_full_info().pss for process in service.processes()) / 2**20


def logmq(
    bodies, delay, sink=None, *, database=None, durable=False, watch_memory=False, **settings
):
    with stage(durable=durable) as (folder, redis, own):
        count = len(redis.publish(bodies))
        target = own(CountingSink(delay))
        if database:
            settings["store"] = {"url": database.new_database()}
        sinks = [http(target, **(sink or {}))]
        service = own(Service(folder, redis={"url": redis.url}, sinks=sinks, **settings))
        before = {"redis": cpu_seconds(redis.process.pid), "sink": time.process_time()}
        service.start()
        peaks = [0]

        def watch():
            time.sleep(0.3)
            if watch_memory:
                peaks.append(memory_mb(service))

        rate = target.rate(count, watch)
        redis.await_empty()
        seconds = defaultdict(float)
        seconds["redis"] = cpu_seconds(redis.process.pid) - before["redis"]
        seconds["sink"] = time.process_time() - before["sink"]
        for process in service.report().processes:
            seconds[process.role] += cpu_seconds(process.pid)
        assert service.saved() == count
        target.check_all_arrived(count)
        return Run(rate, {name: used / count * 1e6 for name, used in seconds.items()}, max(peaks))


def one_loop(bodies, delay):
    with stage() as (folder, redis, own):
        count = len(redis.publish(bodies))
        target = own(CountingSink(delay))
        config = Service(folder, redis={"url": redis.url}, sinks=[http(target)]).config
        loop = spawn([sys.executable, "-m", "tests.bench.one_loop", config])
        rate = target.rate(count)
        assert loop.wait() == 0
        target.check_all_arrived(count)
        return Run(rate)


def syslog_ng(bodies, delay, tuning):
    with stage() as (folder, _, own):
        target = own(CountingSink(delay))
        port = spare_port()
        source = f"network(ip(127.0.0.1) port({port}) flags(no-parse) use-dns(no)"
        source += " max-connections(1) log-iw-size(20000))"
        destination = f'http(url("{target.url}") body("$MSG") {tuning.replace("DIR", str(folder))})'
        with run_syslog_ng(folder, source, destination):
            with eventually(lambda: connect(port)) as line:
                time.sleep(1.5)  # for its workers to start
                line.sendall(b"\n".join([*bodies, b""]))
            rate = target.rate(len(bodies), lambda: time.sleep(0.3))
        target.check_all_arrived(len(bodies))
        return Run(rate)


def connect(port):
    with contextlib.suppress(ConnectionRefusedError):
        return socket.create_connection(("127.0.0.1", port))
    return None
