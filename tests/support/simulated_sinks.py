"""Kinds of sink for a simulation. Each is a function of the time of a request and a Random, and
returns whether it accepts that and how long its reply takes."""

import heapq


def _at(value, now):
    return value(now) if callable(value) else value


def even(seconds):
    return lambda _: seconds


def uneven(mean):
    return lambda dice: dice.expovariate(1 / mean)


def unlimited(service, slowdown=1):
    return lambda now, dice: (True, service(dice) * _at(slowdown, now))


def queue(workers, service):
    """It does the work even if the client has stopped waiting."""
    ends = []

    def answer(now, dice):
        while len(ends) >= _at(workers, now):
            now_free = heapq.heappop(ends)
            answer.start = max(answer.start, now_free)
        heapq.heappush(ends, end := max(answer.start, now) + service(dice))
        return True, end - now

    answer.start = 0
    return answer


def pool(workers, service):
    """It refuses while every worker is busy."""
    ends = []

    def answer(now, dice):
        while ends and ends[0] <= now:
            heapq.heappop(ends)
        if len(ends) >= _at(workers, now):
            return False, 0
        heapq.heappush(ends, now + (seconds := service(dice)))
        return True, seconds

    return answer


def bucket(rate, burst, seconds=0):
    tokens = burst
    filled_at = 0

    def answer(now, _):
        nonlocal tokens, filled_at
        tokens = min(burst, tokens + (now - filled_at) * _at(rate, now))
        filled_at = now
        tokens -= (accepts := tokens >= 1)
        return accepts, seconds * accepts

    return answer


def quota(count, period, seconds=0):
    """So many in each period of the clock."""
    used = {}

    def answer(now, _):
        used[now // period] = used.get(now // period, 0) + 1
        return (True, seconds) if used[now // period] <= count else (False, 0)

    return answer


def failing(share, sink, *, at_once=False):
    """It also refuses a share of its requests, whatever the load."""

    def answer(now, dice):
        fails = dice.random() < _at(share, now)
        if fails and at_once:
            return False, 0
        accepts, seconds = sink(now, dice)
        return accepts and not fails, seconds

    return answer
