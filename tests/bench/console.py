"""How quickly the console opens on a large store, and what its viewers cost the saving."""

import contextlib
import html
import os
import re
import threading
import time
from itertools import count as counting
from statistics import median

import requests
from msgspec.structs import replace

from pipeline.entry.parsing import parse
from pipeline.store.types import store_at
from tests.bench.contenders import CountingSink, Run, cpu_seconds, stage
from tests.bench.races import alternate, listed, rates
from tests.support.clickhouse import ClickHouseServer
from tests.support.entries import make, realistic
from tests.support.servers import PostgresServer
from tests.support.service import Service, http
from tests.support.waiting import spare_port

_DESTINATIONS = 100_000
_TENANTS = 10_000
_VIEWERS = 10
_BACKLOG = 300_000
_DAY_US = 86400 * 10**6
_PATHS = (
    "/", "/?range=1h", "/?range=30d", "/destinations", "/destinations?page=1000",
    "/destinations?tenant=tenant_7", "/destinations/enable-all",
    "/destination?tenant=tenant_7&destination=des_7", "/attempts", "/attempts?tenant=tenant_7",
    "/attempts?status=failed", "/attempt?tenant=tenant_7&id={id}", "/search?q={id}",
    "/search?q=nothing", "/alerts", "/alerts?tenant=tenant_7", "/silences", "/dead-letters",
)  # fmt: skip


def pages(kind):
    count = int(os.environ.get("ROWS", 10_000_000))
    with stage() as (folder, _, own):
        server = {"PostgreSQL": PostgresServer, "ClickHouse": ClickHouseServer}.get(kind)
        url = own(server()).new_database() if server else f"sqlite:///{folder}/logs.sqlite"
        fill(url, count)
        yield from measure(url)


def _attempt_id(number):
    return f"att_{number * 0x9E3779B97F4A7C15 % 2**64:016x}"


def fill(url, count):
    """All rows are of the last day, so the overview has to count every one."""
    samples = [parse(body) for body in realistic(11_000)]
    start_us = time.time_ns() // 1000 - _DAY_US

    def entry(n):
        return replace(
            samples[n % len(samples)],
            attempt_id=_attempt_id(n),
            event_id=f"e{_attempt_id(n)}",
            tenant_id=f"tenant_{n % _TENANTS}",
            destination_id=f"des_{n % _DESTINATIONS}",
            time_us=start_us + n * _DAY_US // count,
        )

    with contextlib.closing(store_at(url).open_writer()) as writer:
        for first in range(0, count, 10_000):
            writer.save([entry(n) for n in range(first, first + 10_000)])


def measure(url):
    with stage() as (folder, redis, own):
        api = {"listen": f"127.0.0.1:{spare_port()}", "token": "t"}
        sink = own(CountingSink())
        service = own(Service(folder, redis={"url": redis.url}, store={"url": url}, api=api))
        # A tenth of the destinations fail, and each of those raises an alert and is disabled.
        service.set(alerts={"consecutive_failures": 1, "auto_disable": True})
        redis.publish(
            make(f"first-{n}", "success" if n % 10 != 7 else "failed", ms=86_400_000 - 60_000,
                 to=f"des_{n}", tenant=f"tenant_{n % _TENANTS}")
            for n in range(_DESTINATIONS)
        )  # fmt: skip
        service.command("run", "--drain")
        service.set(alerts={}, sinks=[http(sink, batch_lines=100, topics=["attempt.*"])])
        service.start()
        time.sleep(2)
        for path in _PATHS:
            yield f"{path}: {_time_page(service, path.format(id=_attempt_id(7)))}"
        service.stop()
        starts = counting(time.time_ns() // 10**4 % 10**9, _BACKLOG)

        def run(viewers):
            redis.publish(realistic(_BACKLOG, next(starts)))
            return _drain(service, sink, viewers)

        runs = alternate({"alone": lambda: run(0), "viewed": lambda: run(_VIEWERS)})
        share = median(b.rate / a.rate for a, b in zip(*runs.values(), strict=True))
        yield f"entries a second: {listed(rates(runs))}; with {_VIEWERS} viewers {share:.0%}"
        yield f"the API's share of a core: {median(r.cpu['api'] for r in runs['viewed']):.1%}"


def _get(service, path):
    url = f"http://{service.table['api']['listen']}{path}"
    answer = requests.get(url, headers={"Authorization": "Bearer t"}, timeout=60)
    problem = re.search(r'<p class="problem" role="alert">(.*?)<', answer.text)
    assert answer.ok and not problem, (path, problem and html.unescape(problem[1]))
    return answer


def _time_page(service, path):
    began = time.monotonic()
    times = []
    is_pending = True
    while is_pending:
        asked = time.monotonic()
        is_pending = "data-pending" in _get(service, path).text
        times.append(time.monotonic() - asked)
    counted = time.monotonic() - began
    _get(service, path)
    again = time.monotonic() - began - counted
    return f"opens in {max(times):.2f} s, is complete in {counted:.2f} s, again in {again:.2f} s"


def _drain(service, sink, viewers):
    """Each viewer reloads as often as the page's script does. Nothing has been counted yet."""
    done = threading.Event()

    def view(delay):
        wait = 1
        while not done.wait(delay):
            delay = wait if "data-pending" in _get(service, "/").text else 10
            wait = min(2 * wait, 10)

    sink.count = 0
    sink.posts.clear()
    sink.taken.clear()
    (api,) = service.start().pids("api")
    threads = [threading.Thread(target=view, args=(n / 10,)) for n in range(viewers)]
    before = cpu_seconds(api)
    for thread in threads:
        thread.start()
    rate = sink.rate(_BACKLOG, lambda: time.sleep(0.3))
    used = cpu_seconds(api) - before
    done.set()
    for thread in threads:
        thread.join()
    service.stop()
    return Run(rate, {"api": used * rate / _BACKLOG})
