"""The log stores, alone and in the pipeline. Each case yields its lines of the report."""

import contextlib
import tempfile
import time
from itertools import islice

import psutil

from pipeline.entry.parsing import parse
from pipeline.store.interface import Query
from pipeline.store.types import store_at
from tests.bench.contenders import logmq
from tests.bench.races import alternate, cpu, listed, rates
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
    with contextlib.closing(PostgresServer()) as postgres, tempfile.TemporaryDirectory() as folder:
        server = psutil.Process(postgres.process.pid)
        urls = {"SQLite": f"sqlite:///{folder}/logs.sqlite", "PostgreSQL": postgres.new_database()}
        for name, url in urls.items():
            seconds, writer = fill(url, count)
            used = sum(sum(process.cpu_times()[:2]) for process in server.children())
            writer.close()
            yield f"{name} alone: {count / seconds:,.0f} a second"
        yield f"PostgreSQL's own CPU: {used / count * 1e6:.0f} µs per entry"
        bodies = list(realistic(60_000))
        runs = alternate({"PostgreSQL": lambda: logmq(bodies, 0.05, postgres=postgres)})
        yield f"50 ms sink: {listed(rates(runs))}; CPU µs per entry: {cpu(runs['PostgreSQL'])}"
