"""What the alert rules and the questions cost. Each case yields its lines of the report."""

import contextlib
import os
import subprocess
import threading
import time
from statistics import median

import psutil
import requests

from pipeline.store.interface import Query
from pipeline.store.types import store_at
from tests.bench.contenders import CountingSink, Run, logmq, stage
from tests.bench.races import alternate, listed, rates
from tests.bench.stores import fill
from tests.support.clickhouse import ClickHouseServer
from tests.support.entries import realistic
from tests.support.servers import PostgresServer, spawn
from tests.support.service import LOGMQ, Service, http
from tests.support.waiting import spare_port

_ALL_RULES = {
    "failing_for": 3600,
    "failure_rate": 50,
    "auto_disable": True,
    "rules": [{"tenants": [f"tenant_{n}?"], "consecutive_failures": 500} for n in range(10)],
}
_TOKEN = {"Authorization": "Bearer t"}


def _ratios(runs):
    first = next(iter(runs.values()))
    shares = {
        name: median(a.rate / b.rate for a, b in zip(own, first, strict=True))
        for name, own in runs.items()
    }
    return ", ".join(
        f"{name} {rate:,.0f} ({shares[name]:.0%})" for name, rate in rates(runs).items()
    )


def rules():
    bodies = list(realistic(100_000))
    contenders = {
        name: lambda alerts=alerts: logmq(bodies, 0, {"batch_lines": 100}, alerts=alerts)
        for name, alerts in (("off", {}), ("all on", _ALL_RULES))
    }
    yield f"batches of 100: {_ratios(alternate(contenders))}"


def _with_api(folder, redis, url, **settings):
    api = {"listen": f"127.0.0.1:{spare_port()}", "token": "t"}
    return Service(folder, redis={"url": redis.url}, store={"url": url}, api=api, **settings)


def _get(service, path, **query):
    url = f"http://{service.table['api']['listen']}/v1/{path}"
    return requests.get(url, query, headers=_TOKEN, timeout=60)


def _busy_api(service, stack):
    done = threading.Event()

    def ask(path, **query):
        while not done.is_set():
            _get(service, path, **query)

    asks = [{"path": "attempts", "tenant": f"tenant_{n}", "limit": 1000} for n in range(6)]
    for words in [*asks, {"path": "stats", "by": "code"}, {"path": "stats", "by": "destination"}]:
        (thread := threading.Thread(target=ask, kwargs=words)).start()
        stack.callback(thread.join)
    stack.callback(done.set)


def _command(*words):
    def start(service, stack):
        process = spawn([*LOGMQ, *(word.format(service.folder) for word in words)], env=service.env)
        stack.callback(process.wait)
        stack.callback(process.kill)

    return start


def beside():
    """The store starts with 200,000 rows, all of the tenant that is erased."""
    count = 200_000
    old = [
        body.replace(b'"tenant_id":"tenant_', b'"tenant_id":"old","x":"')
        for body in realistic(200_000, 10**6)
    ]
    bodies = list(realistic(count))

    def run(side_work, postgres):
        with stage() as (folder, redis, own), contextlib.ExitStack() as stack:
            url = postgres.new_database() if postgres else f"sqlite:///{folder}/logs.sqlite"
            fill(url, len(old), old)[1].close()
            redis.publish(bodies)
            sink = own(CountingSink())
            service = own(
                _with_api(folder, redis, url, sinks=[http(sink, batch_lines=100)])
            ).start()
            side_work(service, stack)
            return Run(sink.rate(count, lambda: time.sleep(0.3)))

    kinds = {
        "alone": lambda service, stack: None,
        "8 API clients": _busy_api,
        "a copy": _command("store", "copy", "sqlite:///{}/copy.sqlite"),
        "an erase": _command("tenants", "erase", "old", "--yes"),
    }
    with contextlib.closing(PostgresServer()) as server:
        for name, postgres in (("SQLite", None), ("PostgreSQL", server)):
            runs = alternate(
                {kind: lambda work=work, p=postgres: run(work, p) for kind, work in kinds.items()}
            )
            yield f"{name}, batches of 100: {_ratios(runs)}"


def search(kind):
    count = int(os.environ.get("ROWS", 10_000_000))
    with stage() as (folder, redis, own):
        server = {"PostgreSQL": PostgresServer, "ClickHouse": ClickHouseServer}.get(kind)
        url = own(server()).new_database() if server else f"sqlite:///{folder}/logs.sqlite"
        seconds, writer = fill(url, count)
        writer.close()
        yield f"{count:,} rows in {kind}: saved at {count / seconds:,.0f} a second"
        began = time.monotonic()
        service = own(_with_api(folder, redis, url)).start()
        yield f"ready in {time.monotonic() - began:.1f} s"
        times = []
        cursor = {}
        for _ in range(min(1000, count // 10_000)):
            answer = _get(service, "attempts", tenant="tenant_7", limit=40, **cursor)
            times.append(answer.elapsed.total_seconds() * 1000)
            cursor = {"cursor": answer.json()["next"]}
        pages = {"first": times[0], f"page {len(times):,}": times[-1], "slowest": max(times)}
        yield f"ms for a page of a tenant's attempts: {listed(pages)}"
        with contextlib.closing(store_at(url).open_reader()) as reader:
            began = time.monotonic()
            reader.tally(Query(since_us=(time.time_ns() // 1000) - 2 * 86400 * 10**6), "tenant")
        yield f"all of them, which are of one day, by tenant: {time.monotonic() - began:.2f} s"
        for rows in (count // 100, count // 10):
            began = time.monotonic()
            peak = 0
            export = spawn([*LOGMQ, "logs", "--csv", "--limit", rows], env=service.env)
            while export.poll() is None:
                with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                    peak = max(peak, psutil.Process(export.pid).memory_info().rss)
                    export.wait(0.1)
            assert export.returncode == 0
            yield f"{rows:,} rows as CSV: {time.monotonic() - began:.1f} s, {peak / 2**20:.0f} MB"
