"""Cases that measure one property of the service. Each yields its lines of the report."""

import re
import socket
import time
from statistics import median, quantiles

from procs.runtime.host import raise_file_limit
from tests.bench.contenders import CountingSink, cpu_seconds, memory_mb, stage
from tests.bench.races import ROUNDS, listed
from tests.support.entries import make, realistic
from tests.support.model import SerialModel, alert_of
from tests.support.service import Service, http
from tests.support.sink import HANG, Answer, HttpSink
from tests.support.waiting import eventually, spare_port


def share_of_a_core(service, seconds=5):
    def used():
        return sum(cpu_seconds(process.pid) for process in service.processes())

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def latency():
    bodies = list(realistic(30_000))
    step = 30
    tick = 0.01
    with stage() as (folder, redis, own):
        sink = own(CountingSink())
        service = own(Service(folder, redis={"url": redis.url}, sinks=[http(sink)])).start()
        began = time.monotonic()
        for number in range(len(bodies) // step):
            time.sleep(max(0, began + number * tick - time.monotonic()))
            redis.publish(bodies[number * step : (number + 1) * step])
        redis.await_empty()
        sink.check_all_arrived(len(bodies))
        time.sleep(2)
        idle = share_of_a_core(service, 10)
    numbers = (int(re.search(rb'"n":"(\d+)"', post.body)[1]) for post in sink.posts)
    waits = [p.at - began - n // step * tick for p, n in zip(sink.posts, numbers, strict=True)]
    cuts = quantiles(waits, n=100)
    yield f"at 3,000 a second: p50 {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms"
    yield f"idle: {idle:.1%} of a core"


def isolation():
    """The rate at which a healthy sink gets entries, each saved first, beside another sink."""
    bodies = list(realistic(80_000))

    def rate(answer):
        with stage() as (folder, redis, own):
            redis.publish(bodies)
            fine = own(CountingSink())
            other = own(HttpSink(answer))
            sinks = [http(fine), http(other, "other")]
            own(Service(folder, redis={"url": redis.url}, sinks=sinks)).start()
            return fine.rate(len(bodies), lambda: time.sleep(0.3))

    answers = {"healthy": 200, "slow": Answer(200, after=2), "hanging": HANG, "down": 503}
    rounds = [{name: rate(answer) for name, answer in answers.items()} for _ in range(ROUNDS)]
    yield f"with the other sink: {listed({n: median(r[n] for r in rounds) for n in answers})}"


def deferred():
    count = 1_000_000
    with stage() as (folder, redis, own):
        sink = own(CountingSink())
        accept = sink.answer
        sink.answer = 503
        sinks = [http(sink, batch_lines=100)]
        service = own(Service(folder, redis={"url": redis.url}, sinks=sinks)).start()
        for first, last in ((0, count // 10), (count // 10, count)):
            redis.publish(realistic(last - first, first))
            eventually(
                lambda n=last: (
                    time.sleep(1) or service.report().depth.parked.get("ops", 0) >= n - 1
                ),
                600,
            )
            time.sleep(2)
            each = redis.client.info("memory")["used_memory"] / last
            yield (
                f"{last:,} parked: {share_of_a_core(service):.1%} of a core, "
                f"{memory_mb(service):.0f} MB; {each:,.0f} bytes of Redis each"
            )
        sink.posts.clear()
        sink.answer = accept
        yield f"caught up at {sink.rate(count, lambda: time.sleep(0.5)):,.0f} a second"
        redis.await_empty()
        each = redis.client.info("memory")["used_memory"] / redis.client.dbsize()
        yield f"after the ack: {each:.0f} bytes of Redis for each record"


def intake():
    data = b"\n".join([*realistic(60_000), b""])

    def rate(idle):
        with stage() as (folder, redis, own):
            address = ("127.0.0.1", spare_port())
            settings = {"tcp": "{}:{}".format(*address), "max_connections": 2000}
            service = own(Service(folder, redis={"url": redis.url}, intake=settings)).start()
            lines = [own(socket.create_connection(address)) for _ in range(idle + 1)]
            time.sleep(0.5)
            began = time.monotonic()
            lines[-1].sendall(data)
            eventually(lambda: redis.client.xinfo_stream("logmq")["entries-added"] == 60_000)
            seconds = time.monotonic() - began
            redis.await_empty()
            assert service.saved() == 60_000
            return 60_000 / seconds

    raise_file_limit()
    rounds = [(rate(0), rate(1000)) for _ in range(ROUNDS)]
    alone, crowded = map(median, zip(*rounds, strict=True))
    yield f"one TCP sender: alone {alone:,.0f}, among 1,000 idle connections {crowded:,.0f}"


def order():
    """How far three nodes' alerts are from the serial model's."""
    rules = {"consecutive_failures": 10}
    for label, destinations in (("2,000 destinations", 2000), ("20 destinations", 20)):
        attempts = [
            (f"d{n % destinations}", n, n // destinations % 15 != 14) for n in range(60_000)
        ]
        model = SerialModel(**rules)
        expected = {
            (str(n), *a) for n, attempt in enumerate(attempts) for a in model.judge(*attempt)
        }
        entries = [
            make(n, "failed" if a[2] else "success", to=a[0], ms=n) for n, a in enumerate(attempts)
        ]
        for pace, pause in (("at 3,000 a second", 0.01), ("in a backlog", 0)):
            with stage() as (folder, redis, own):
                sink = own(HttpSink())
                table = {"redis": {"url": redis.url}, "alerts": rules}
                table["sinks"] = [http(sink, topics=["alert.*"])]
                nodes = [own(Service(folder / str(n), **table)).start() for n in range(3)]
                step = 30 if pause else len(entries)
                for first in range(0, len(entries), step):
                    redis.publish(entries[first : first + step])
                    time.sleep(pause)
                redis.await_empty()
                assert nodes[0].streaks() == model.streaks()
                got = {(e["data"]["attempt"]["id"], *alert_of(e)) for e in sink.events()}
            yield (
                f"{label}, {pace}: {len(got):,} alerts for the model's {len(expected):,}; "
                f"{len(got & expected) / len(expected):.1%} of the model's on the same attempt"
            )
