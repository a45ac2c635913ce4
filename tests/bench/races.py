"""Cases that drain a backlog and compare rates. Each yields its lines of the report."""

from functools import partial
from statistics import median

from tests.bench.contenders import logmq, one_loop, syslog_ng
from tests.support.entries import realistic

ROUNDS = 3
_DISK = 'disk-buffer(reliable(yes) disk-buf-size(1000000000) dir("DIR"))'
# entries, the sink's delay, logmq's sink settings, syslog-ng's tuning, entries for the one loop
RACES = {
    "slow-sink": (60_000, 0.05, {}, "workers(750)", 40),
    "fast-sink": (60_000, 0, {}, "workers(16)", 3000),
    "batched": (
        120_000,
        0,
        {"batch_lines": 100},
        f"workers(4) batch-lines(100) batch-timeout(100) {_DISK}",
        0,
    ),
}
results = {}  # by race and contender, for the chart


def alternate(contenders):
    """Runs the contenders round robin, ROUNDS times, so that all meet the same noise."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(ROUNDS)]
    return {name: [runs[name] for runs in rounds] for name in contenders}


def rates(runs):
    return {name: median(run.rate for run in own) for name, own in runs.items()}


def listed(figures):
    return ", ".join(f"{name} {value:,.0f}" for name, value in figures.items())


def cpu(runs):
    return listed({role: median(run.cpu[role] for run in runs) for role in runs[0].cpu})


def race(name):
    count, delay, settings, tuning, few = RACES[name]
    bodies = list(realistic(count))
    contenders = {
        "logmq": lambda: logmq(bodies, delay, settings),
        "syslog-ng": lambda: syslog_ng(bodies, delay, tuning),
    }
    if few:
        contenders["one loop"] = lambda: one_loop(bodies[:few], delay)
    runs = alternate(contenders)
    results[name] = rates(runs)
    pairs = zip(runs["logmq"], runs["syslog-ng"], strict=True)
    ratio = median(ours.rate / theirs.rate for ours, theirs in pairs)
    yield f"entries a second: {listed(results[name])}; ratio to syslog-ng {ratio:.2f}"
    yield f"CPU µs per entry: {cpu(runs['logmq'])}"


def durable():
    bodies = list(realistic(60_000))
    contenders = {
        name: lambda synced=synced: logmq(bodies, 0.05, durable=synced)
        for name, synced in (("does not persist", False), ("syncs every write", True))
    }
    yield f"50 ms sink, with a Redis that: {listed(rates(alternate(contenders)))}"


def clients():
    bodies = list(realistic(4000))
    sink = {"client": "requests"}
    contenders = {
        f"{count} delivery": lambda n=count: logmq(bodies, 0.2, sink, procs={"delivery": n})
        for count in (1, 2)
    }
    yield f"requests, 200 ms sink: {listed(rates(alternate(contenders)))}"
    for client, own in (("requests", bodies), ("curl", list(realistic(60_000)))):
        runs = alternate({client: partial(logmq, own, 0, {"client": client})})
        yield f"instant sink: {listed(rates(runs))}; CPU µs per entry: {cpu(runs[client])}"


def batch_size():
    bodies = list(realistic(40_000))
    contenders = {
        f"batch.size {size}:": lambda n=size: logmq(bodies[: n * 10], 0.2, batch={"size": n})
        for size in (1000, 2000, 4000)
    }
    yield f"200 ms sink: {listed(rates(alternate(contenders)))}"


def growth():
    sink = {"batch_lines": 100}
    small, large = (logmq(realistic(n), 0, sink, watch_memory=True) for n in (100_000, 1_000_000))
    yield f"100,000: {small.rate:,.0f} a second, {small.peak_mb:.0f} MB"
    yield f"1,000,000: {large.rate:,.0f} a second, {large.peak_mb:.0f} MB"
