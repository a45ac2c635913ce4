"""What partitions cost, and how they divide the work. The case yields its lines of the report."""

import contextlib
import time
from statistics import median

from tests.bench.contenders import CountingSink, cpu_seconds, memory_mb, stage
from tests.support.cluster import RedisCluster
from tests.support.entries import realistic
from tests.support.servers import PostgresServer
from tests.support.service import Service, http

_COUNT = 100_000
_IDLE_SECONDS = 10


def partitions():
    bodies = b"\n".join(realistic(_COUNT))
    runs = {1: [], 8: []}
    with contextlib.closing(PostgresServer()) as database:
        for _ in range(3):
            for count, done in runs.items():
                done.append(_drain(bodies, count, database))
    for count, done in runs.items():
        medians = (f"{name} {median(run[name] for run in done):.1f}" for name in done[0])
        yield f"{count}: {', '.join(medians)}"


def _drain(bodies, count, database):
    with stage() as (folder, _, own):
        cluster = own(RedisCluster())
        sink = own(CountingSink())
        settings = {"redis": {"url": cluster.url}, "store": {"url": database.new_database()}}
        settings |= {"broker": {"partitions": count}, "sinks": [http(sink, batch_lines=100)]}
        settings["procs"] = {"shards": 4, "delivery": 2}
        service = own(Service(folder, **settings))
        service.command("run", "--drain")
        service.command("publish", "-", stdin=bodies)
        servers = [server.process.pid for server in cluster.servers]
        before = list(map(cpu_seconds, servers))
        service.start()
        sink.rate(_COUNT, lambda: time.sleep(0.3))
        memory = memory_mb(service)
        processes = [process.pid for process in service.processes()]
        by_process = list(map(cpu_seconds, processes))
        by_server = [cpu_seconds(pid) - used for pid, used in zip(servers, before, strict=True)]

        time.sleep(3)
        busy = sum(map(cpu_seconds, processes))
        time.sleep(_IDLE_SECONDS)
        idle = sum(map(cpu_seconds, processes)) - busy
        assert service.saved() == _COUNT
        sink.check_all_arrived(_COUNT)
        return {
            "µs in all": sum(by_process + by_server) / _COUNT * 1e6,
            "µs in the busiest process": max(by_process) / _COUNT * 1e6,
            "µs in the busiest server": max(by_server) / _COUNT * 1e6,
            "MB": memory,
            "% of a core when idle": idle / _IDLE_SECONDS * 100,
        }
