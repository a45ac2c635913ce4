"""The log stores, alone and in the pipeline. Each case yields its lines of the report."""

import contextlib
import time
from functools import partial
from itertools import islice

import psutil

from pipeline.entry.parsing import parse
from pipeline.store.interface import Query
from pipeline.store.types import store_at
from tests.bench.contenders import logmq, stage
from tests.bench.races import alternate, cpu, listed, rates
from tests.support.clickhouse import ClickHouseServer
from tests.support.entries import realistic
from tests.support.servers import PostgresServer


def fill(url, count, bodies=None):
    """Returns the seconds spent in `save`, and the writer, which is still open."""
    writer = store_at(url).open_writer()
    entries = map(parse, bodies or realistic(count))
    seconds = 0
    while batch := list(islice(entries, 1000)):
        began = time.monotonic()
        writer.save(batch)
        seconds += time.monotonic() - began
    with contextlib.closing(store_at(url).open_reader()) as reader:
        assert reader.count(Query()) == count
    return seconds, writer


def stores():
    count = 200_000
    with stage() as (folder, _, own):
        servers = {"PostgreSQL": own(PostgresServer()), "ClickHouse": own(ClickHouseServer())}
        seconds, writer = fill(f"sqlite:///{folder}/logs.sqlite", count)
        writer.close()
        yield f"SQLite alone: {count / seconds:,.0f} a second"
        for name, server in servers.items():
            before = _cpu_seconds(server)
            seconds, writer = fill(server.new_database(), count)
            used = (_cpu_seconds(server) - before) / count * 1e6
            writer.close()
            yield f"{name} alone: {count / seconds:,.0f} a second; its own CPU: {used:.0f} µs each"
        bodies = list(realistic(60_000))
        runs = alternate({n: partial(logmq, bodies, 0.05, database=s) for n, s in servers.items()})
        yield f"50 ms sink: {listed(rates(runs))}"
        for name in servers:
            yield f"CPU µs per entry on {name}: {cpu(runs[name])}"


def _cpu_seconds(server):
    main = psutil.Process(server.process.pid)
    return sum(sum(process.cpu_times()[:2]) for process in (main, *main.children()))
