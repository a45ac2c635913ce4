"""The CPU that it takes to read every page of a route. The case yields its lines of the report."""

import contextlib
import os
import time

import psutil
import requests

from tests.bench.contenders import stage
from tests.support.outpost import make_tables, published
from tests.support.queues import RabbitServer
from tests.support.servers import PostgresServer
from tests.support.service import Service
from tests.support.waiting import spare_port

_PATHS = ("destinations?", "stats?by=destination&", "stats?by=tenant&", "stats?by=code&",
          "stats?by=hour&", "attempts?", "attempts?status=failed&", "alerts?")  # fmt: skip


def _cpu(*pids):
    """PostgreSQL's processes end with each request, and then count among their parent's."""
    return sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in pids)


def _read_all(url, pids):
    began = _cpu(*pids)
    rows = 0
    cursor = ""
    while cursor is not None:
        answer = requests.get(url + cursor, headers={"Authorization": "Bearer t"}, timeout=60)
        if not answer.ok:
            return f"{answer.status_code} after {rows:,} rows"
        page = answer.json()
        rows = rows + len(page["data"])
        cursor = page["next"] and f"&cursor={page['next']}"
    time.sleep(0.1)
    return f"{rows:,} rows in {_cpu(*pids) - began:.2f} s"


def pages():
    """Each entry fails, for a destination, a code and an hour of its own."""
    max_rows = int(os.environ.get("ROWS", 100_000))
    with contextlib.closing(PostgresServer()) as postgres:
        for kind in ("SQLite", "PostgreSQL", "Outpost"):
            small, large = (_measure(kind, postgres, count) for count in (max_rows // 10, max_rows))
            for path in _PATHS:
                yield f"{kind}, {path[:-1]}: {small[path]}; {large[path]}"


def _measure(kind, postgres, count):
    entries = [
        published(n, to=f"d{n}", tenant=f"t{n // 2}", ms=-n * 3_600_000, code=f"c{n}")
        for n in range(count)
    ]
    with stage() as (folder, redis, own):
        api = {"listen": f"127.0.0.1:{spare_port()}", "token": "t"}
        alerts = {"consecutive_failures": 1}
        service = own(Service(folder, redis={"url": redis.url}, api=api, alerts=alerts))
        if kind == "PostgreSQL":
            service.set(store={"url": postgres.new_database()})
        elif kind == "Outpost":
            queue = own(RabbitServer()).new_queue()
            service.set(outpost={"enabled": True, "health": ""})
            service.env |= {"POSTGRES_URL": make_tables(postgres), "RABBITMQ_LOG_QUEUE": queue.name}
            service.env["RABBITMQ_SERVER_URL"] = queue.server.url
        redis.publish(entries)
        service.command("run", "--drain")
        (pid,) = (
            line["pid"]
            for line in service.start().logged("started")
            if line["role"] == "api" and psutil.pid_exists(line["pid"])
        )
        pids = pid, redis.process.pid, postgres.process.pid
        return {p: _read_all(f"http://{api['listen']}/v1/{p}limit=1000", pids) for p in _PATHS}
