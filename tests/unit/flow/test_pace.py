"""Tests the pacing rules against many kinds of sink, in simulated time."""

import heapq
from math import ceil
from random import Random
from typing import NamedTuple

import pytest

from pipeline.flow.pace.rule import Ask, Pace
from tests.support.simulated_sinks import (
    bucket,
    even,
    failing,
    pool,
    queue,
    quota,
    uneven,
    unlimited,
)

TIMEOUT = 5
TICK = 0.001


class Run(NamedTuple):
    # This has a list for each process, of the times at which its requests were accepted.
    accepted: list
    # These are the times at which requests were sent.
    sent: list
    # This has a (time, grant) pair for each call to the pacer.
    grants: list


def simulate(sink, seconds, *, concurrency=1000, processes=2, seed=0, rate_limit=0):
    """Runs processes that each have an endless backlog, and wake at most once a millisecond."""
    pace = Pace.of(concurrency, rate_limit, processes)
    random = Random(seed)
    run = Run([[] for _ in range(processes)], [], [])
    replies = [[] for _ in range(processes)]
    wake_at = [0] * processes
    while (now := min(wake_at)) < seconds:
        process = wake_at.index(now)
        pending = replies[process]
        ask = Ask(process, refusal="429")
        while pending and pending[0][0] <= now:
            _, sent_at, is_accepted = heapq.heappop(pending)
            (ask.accepted if is_accepted else ask.refused).append(sent_at)
        ask.in_flight = len(pending)
        ask.wanted = ceil(concurrency / processes) - len(pending)
        grant = pace.ask(ask, now)
        for _ in range(grant.count):
            accepts, takes = sink(now, random)
            takes += random.uniform(0, TICK)
            heapq.heappush(pending, (now + min(takes, TIMEOUT), now, accepts and takes < TIMEOUT))
        run.accepted[process].extend([now] * len(ask.accepted))
        run.sent.extend([now] * grant.count)
        run.grants.append((now, grant))
        wake_at[process] = max(min([grant.ask_at, *(r[0] for r in pending[:1])]), now + TICK)
    return run


def during(start, end, value, otherwise):
    return lambda now: value if start <= now < end else otherwise


# Each row has the sink, the seconds to simulate, the requests that the sink can accept a second,
# and the fewest requests that one acceptance can cost.
KINDS = {
    "queue": (lambda: queue(16, even(0.1)), 60, 160, 1),
    "uneven queue": (lambda: queue(16, uneven(0.1)), 60, 160, 1),
    "slow uneven queue": (lambda: queue(100, uneven(0.8)), 90, 125, 1),
    "fast queue": (lambda: queue(8, uneven(0.01)), 15, 800, 1),
    "queue that shrinks": (lambda: queue(during(20, 40, 4, 32), even(0.1)), 60, 227, 1),
    "pool": (lambda: pool(16, even(0.025)), 20, 620, 1),
    "uneven pool": (lambda: pool(16, uneven(0.05)), 40, 315, 1),
    "pool of one": (lambda: pool(1, even(0.02)), 60, 48, 1),
    "pool of three": (lambda: pool(3, uneven(0.05)), 120, 59, 1),
    "large pool": (lambda: pool(300, uneven(0.3)), 20, 1000, 1),
    "pool that shrinks": (lambda: pool(during(10, 20, 4, 64), even(0.1)), 40, 490, 1),
    "pool that grows": (lambda: pool(during(0, 10, 4, 200), even(0.2)), 40, 755, 1),
    "bucket": (lambda: bucket(250, 250), 30, 250, 1),
    "distant bucket": (lambda: bucket(200, 200, 0.08), 40, 200, 1),
    "small bucket": (lambda: bucket(100, 5, 0.004), 60, 100, 1),
    "slow bucket": (lambda: bucket(5, 10, 0.15), 200, 5, 1),
    "deep bucket": (lambda: bucket(100, 3000, 0.02), 60, 150, 1),
    "bucket that shrinks": (lambda: bucket(during(10, 25, 40, 400), 100, 0.002), 45, 280, 1),
    "quota": (lambda: quota(200, 1, 0.002), 40, 200, 1),
    "distant quota": (lambda: quota(100, 1, 0.05), 60, 100, 1),
    "long quota": (lambda: quota(1200, 10, 0.02), 100, 120, 1),
    "no limit": (lambda: unlimited(even(0.8)), 20, 1200, 1),
    "no limit, uneven": (lambda: unlimited(uneven(0.5)), 15, 1930, 1),
    "no limit, slowing": (lambda: unlimited(even(0.2), during(0, 3, 1, 5)), 40, 1280, 1),
    "3 % fail": (lambda: failing(0.03, unlimited(uneven(0.5))), 20, 1900, 1.03),
    "8 % fail": (lambda: failing(0.08, unlimited(uneven(0.5))), 20, 1800, 1.09),
    "30 % fail": (lambda: failing(0.3, unlimited(even(0.5))), 25, 1380, 1.43),
    "60 % fail at once": (lambda: failing(0.6, unlimited(uneven(1)), at_once=True), 30, 965, 2.5),
    "10 % fail, and a pool": (lambda: failing(0.1, pool(32, even(0.05))), 30, 570, 1.11),
    "out for a second": (
        lambda: failing(during(5, 6, 1, 0), unlimited(even(0.2)), at_once=True),
        20,
        4750,
        1,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_sends_what_the_sink_can_take_and_little_more(kind):
    make, seconds, capacity, requests = KINDS[kind]
    run = simulate(make(), seconds)
    accepted = sum(map(len, run.accepted))
    assert seconds * capacity / accepted < 1.2
    # The first 1,000 requests are left out, since they are sent before any reply has arrived.
    assert (len(run.sent) - 1000) / accepted / requests < 1.2


@pytest.mark.parametrize("seed", range(3))
def test_a_small_concurrency_is_not_lost_to_failures_that_are_not_load(seed):
    run = simulate(failing(0.2, unlimited(uneven(0.05))), 20, concurrency=8, seed=seed)
    assert len(run.sent) > 0.75 * 20 * 8 / 0.051


@pytest.mark.parametrize(
    ("sink", "cause", "limits"),
    [
        (queue(16, even(0.1)), "queueing", range(20, 100)),
        (pool(16, even(0.1)), "429", range(16, 18)),
        (unlimited(uneven(0.8)), "concurrency", [500]),
    ],
)
def test_it_says_what_limits_it(sink, cause, limits):
    _, grant = simulate(sink, 10, concurrency=500).grants[-1]
    assert grant.cause == cause and grant.limit in limits


@pytest.mark.parametrize("rate", [0.5, 20, 900])
def test_a_rate_limit_holds_over_all_processes(rate):
    run = simulate(unlimited(uneven(0.05)), 10, processes=3, rate_limit=rate)
    assert 0.97 * 10 * rate <= len(run.sent) <= 10 * rate + 1 + 0.02 * rate
    in_a_second = ceil(1.05 * rate)
    assert all(b - a > 1 for a, b in zip(run.sent, run.sent[in_a_second + 1 :], strict=False))
    assert run.grants[-1][1].cause == "rate_limit"


@pytest.mark.parametrize(("workers", "rate_limit"), [(1, 0), (2, 0), (5, 0), (1000, 20)])
def test_no_process_is_starved(workers, rate_limit):
    run = simulate(pool(workers, even(0.02)), 20, processes=4, rate_limit=rate_limit)
    counts = list(map(len, run.accepted))
    assert min(counts) > sum(counts) / 16


def test_refusals_of_the_same_few_entries_do_not_slow_the_rest():
    pace = Pace.of(100)
    for second in range(500):
        grant = pace.ask(Ask(0, wanted=1, refused=[second], repeats=second > 0), second + 0.01)
    assert (grant.limit, grant.rate, grant.refusing_since) == (99, None, 0)
