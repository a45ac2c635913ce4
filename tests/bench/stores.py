"""The log stores, alone and in the pipeline. Each case yields its lines of the report."""

import contextlib
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil

from pipeline.entry.parsing import parse
from pipeline.settings.schema import Settings
from pipeline.store.base import Query
from pipeline.store.settings import StoreSettings
from pipeline.store.types import open_store
from tests.bench.contenders import logmq
from tests.bench.races import alternate, cpu, listed, rates
from tests.support.entries import realistic
from tests.support.servers import PostgresServer


def fill(store, count):
    """Returns the seconds spent in `save`."""
    entries, seconds = map(parse, realistic(count)), 0
    while batch := list(islice(entries, 1000)):
        began = time.monotonic()
        store.save(batch)
        seconds += time.monotonic() - began
    assert store.count(Query()) == count
    return seconds


def stores():
    count = 200_000
    with contextlib.closing(PostgresServer()) as postgres, tempfile.TemporaryDirectory() as folder:
        server = psutil.Process(postgres.process.pid)
        for name, url in (("SQLite", ""), ("PostgreSQL", postgres.new_database())):
            settings = Settings(state_dir=folder, store=StoreSettings(url=url))
            with contextlib.closing(open_store(settings, create=True)) as store:
                yield f"{name} alone: {count / fill(store, count):,.0f} a second"
                used = sum(sum(process.cpu_times()[:2]) for process in server.children())
        yield f"PostgreSQL's own CPU: {used / count * 1e6:.0f} µs per entry"
        bodies = list(realistic(60_000))
        runs = alternate({"PostgreSQL": lambda: logmq(bodies, 0.05, postgres=postgres)})
        yield f"50 ms sink: {listed(rates(runs))}; CPU µs per entry: {cpu(runs['PostgreSQL'])}"


def search():
    count = 10_000_000
    sample = parse(next(realistic(1, count // 2)))
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(Settings(state_dir=folder), create=True)
        rate = count / fill(store, count)
        size = Path(folder, "logs.sqlite").stat().st_size / count
        yield f"{count:,} rows in SQLite: saved at {rate:,.0f} a second, {size:,.0f} bytes each"
        queries = {"no filter": Query(), "status": Query(failed=True)}
        queries["until"] = Query(until_us=sample.time_us)
        for name in ("tenant_id", "destination_id", "event_id", "attempt_id"):
            queries[name] = Query(**{name: getattr(sample, name)})
        times = {}
        for name, query in queries.items():
            began = time.monotonic()
            assert list(store.search(query, 100))
            times[name] = (time.monotonic() - began) * 1000
        yield f"ms to the newest 100: {listed(times)}"
