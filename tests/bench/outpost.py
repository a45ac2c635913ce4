"""Runs Outpost's log service and logmq alternately, on like servers. It needs OUTPOST_BIN."""

import contextlib
import json
import time
from collections import defaultdict
from statistics import median, quantiles

import psutil
import psycopg

from tests.bench.contenders import CountingSink, Run
from tests.bench.races import alternate, cpu, listed, rates
from tests.support.clickhouse import ClickHouseServer
from tests.support.entries import realistic, to_bytes
from tests.support.outpost import published, run_sql
from tests.support.real_outpost import Installation, outpost_servers
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

# The fastest of 11 trials: batches of 100 to 5,000, thresholds of 0 to 10 s, 1 to 1,000 at once.
TUNED = {"LOG_BATCH_SIZE": 500, "LOG_BATCH_THRESHOLD_SECONDS": 1, "LOG_MAX_CONCURRENCY": 100}
# The fastest of 11 trials: batches of 200 to 5,000, thresholds of 0 or 1 s, 10 to 5,000 at once.
TUNED_FOR_CLICKHOUSE = TUNED | {"LOG_MAX_CONCURRENCY": 10}
EAGER = {"LOG_BATCH_THRESHOLD_SECONDS": 0, "LOG_MAX_CONCURRENCY": 100}


def bodies(count):
    """The usual traffic, with every field that Outpost gives an entry."""
    for n, entry in enumerate(map(json.loads, realistic(count))):
        attempt = entry["attempt"]
        event = entry["event"]
        owner = {"to": attempt["destination_id"], "tenant": attempt["tenant_id"]}
        data = event["data"] | {"text": "lorem " * 20}
        yield to_bytes(
            published(attempt["id"], attempt["status"], ms=n, data=data, event=event["id"], **owner)
        )


@contextlib.contextmanager
def stage(servers, delay):
    sink = CountingSink(delay)
    events = {"OPERATOR_EVENTS_HTTP_URL": sink.url, "OPERATOR_EVENTS_TOPICS": "*"}
    with contextlib.closing(sink), Installation(*servers, **events) as outpost:
        declarer = outpost.start("delivery")  # It declares the queues.
        declarer.kill()
        if not outpost.is_on_clickhouse:
            run_sql(outpost.database, "CHECKPOINT")
        yield outpost, sink
        outpost.queue.delete()


def start(outpost, variables):
    """Outpost's log service with these variables, or with None logmq. Returns its processes."""
    if variables is not None:
        return {psutil.Process(outpost.start("log", **variables).pid): "Outpost"}
    service = outpost.logmq().start()
    roles = {process.pid: process.role for process in service.report().processes}
    return {process: roles.get(process.pid, "supervisor") for process in service.processes()}


def _used(process):
    """With its children, living or not."""
    return sum(sum(p.cpu_times()[:4]) for p in (process, *process.children(recursive=True)))


def drain(servers, backlog, variables):
    with stage(servers, 0.05) as (outpost, sink):
        outpost.queue.publish(backlog)
        others = dict(
            zip(("RabbitMQ", "database", "Redis"), (*servers, outpost.redis), strict=True)
        )
        others = {name: psutil.Process(server.process.pid) for name, server in others.items()}
        seconds = defaultdict(float, {name: -_used(process) for name, process in others.items()})
        seconds["sink"] -= time.process_time()
        processes = start(outpost, variables)
        peaks = [0]

        def watch():
            time.sleep(0.5)
            peaks.append(sum(p.memory_full_info().pss for p in processes) / 2**20)

        eventually(lambda: sink.count or outpost.count())
        began = time.monotonic()
        rows = outpost.count()
        eventually(lambda: watch() or sink.count >= len(backlog), 600)
        rate = (len(backlog) - rows) / (sink.posts[-1].at - began)
        seconds["sink"] += time.process_time()
        for name, process in others.items():
            seconds[name] += _used(process)
        for process, role in processes.items():
            seconds[role] += sum(process.cpu_times()[:2])
        assert outpost.count() == len(backlog)
        return Run(rate, {name: s / len(backlog) * 1e6 for name, s in seconds.items()}, max(peaks))


def backlog(database=PostgresServer, tuned=TUNED):
    entries = list(bodies(40_000))
    contenders = {"logmq": None, "Outpost": {}, "Outpost tuned": tuned}
    with outpost_servers(database) as servers:
        runs = alternate({n: lambda v=v: drain(servers, entries, v) for n, v in contenders.items()})
    yield f"entries a second: {listed(rates(runs))}"
    yield f"peak MB: {listed({n: median(run.peak_mb for run in own) for n, own in runs.items()})}"
    for name in ("logmq", "Outpost tuned"):
        yield f"CPU µs per entry with {name}: {cpu(runs[name])}"


def clickhouse():
    yield from backlog(ClickHouseServer, TUNED_FOR_CLICKHOUSE)


def latency():
    """PostgreSQL says when each row was committed."""
    entries = list(bodies(20_000))
    step = 10
    tick = 0.01
    select = "SELECT extract(epoch FROM pg_xact_commit_timestamp(xmin)) FROM attempts ORDER BY time"
    with outpost_servers() as servers:
        with psycopg.connect(servers[1].url(), autocommit=True) as db:
            db.execute("ALTER SYSTEM SET track_commit_timestamp = on")
        servers[1].crash()
        servers[1].start()
        for name, variables in {"logmq": None, "Outpost": {}, "Outpost eager": EAGER}.items():
            with stage(servers, 0.05) as (outpost, _), outpost.queue.server.channel() as channel:
                start(outpost, variables)
                time.sleep(2)
                began = time.time()
                published_at = []
                for n, body in enumerate(entries):
                    if n % step == 0:
                        time.sleep(max(0, began + n // step * tick - time.time()))
                    published_at.append(time.time())
                    channel.basic_publish("", outpost.queue.name, body)
                eventually(lambda: outpost.count() == len(entries), 120)
                with psycopg.connect(outpost.database) as db:
                    saved_at = [float(at) for (at,) in db.execute(select)]
            cuts = quantiles([b - a for a, b in zip(published_at, saved_at, strict=True)], n=100)
            yield f"{name}: p50 {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms"


def outage():
    """500 entries a second, with the sink down for two minutes."""
    entries = list(bodies(60_000))
    step = 500
    with outpost_servers() as servers:
        for name, variables in {"logmq": None, "Outpost": {}}.items():
            with stage(servers, 0) as (outpost, sink):
                accept = sink.answer
                sink.answer = 503
                start(outpost, variables)
                began = time.monotonic()
                for first in range(0, len(entries), step):
                    outpost.queue.publish(entries[first : first + step])
                    time.sleep(max(0, began + first / step + 1 - time.monotonic()))
                sink.posts.clear()
                sink.answer = accept
                dead = outpost.queue.dead
                with contextlib.suppress(AssertionError):
                    eventually(lambda s=sink, d=dead: s.count + d.waiting() >= len(entries), 300)
                delivered = len(set(sink.attempts()))
                yield (
                    f"{name}: of {len(entries):,}, {outpost.count():,} saved, {delivered:,} "
                    f"delivered, {dead.waiting():,} in the dead-letter queue"
                )
