"""Decides how many requests each of a node's delivery processes may start for one sink.

The concurrency limit is the lower of the limits from refusals.py and queueing.py, and the processes
share it evenly. Requests are also spaced out if `rate_limit` or the sink's refusals call for that.
"""

from math import ceil
from typing import Protocol

from msgspec import Struct

from pipeline.flow import NEVER
from pipeline.flow.pace.queueing import LatencyLimit
from pipeline.flow.pace.refusals import RefusalLimit

# A process that wakes up to this many seconds late may start the requests that fell due meanwhile.
# Otherwise a high rate limit could never be reached.
_MAX_CATCH_UP = 0.02
# A process is not woken when another process frees a slot, so it polls at this interval.
_POLL_INTERVAL = 0.01
# When a process has waited this many seconds with nothing in flight, the others leave it a slot.
_STARVED_AFTER = 0.2


class Ask(Struct):
    """A process's call for permission to send, with the replies that it got since its last call."""

    process: int
    # The process has this many requests ready to start.
    wanted: int = 0
    in_flight: int = 0
    # These hold the time at which each request was sent. Only refusals for overload are listed.
    accepted: list[float] = []
    refused: list[float] = []
    # This names the latest refusal, such as "HTTP 429" or "timeout".
    refusal: str = ""
    # This many of the refusals were for entries that had just been refused already. They may be
    # the fault of those entries, so they do not lower the limit.
    repeats: int = 0


class Grant(Struct, frozen=True):
    """The answer to an `Ask`: the process may start `count` requests now."""

    count: int
    # The process should ask for the rest at this time, or sooner if a reply arrives.
    ask_at: float
    limit: int
    # The rate is in requests a second. It is None if requests are not spaced out.
    rate: float | None
    # The sink is limited by "concurrency", "rate_limit", "queueing", or a refusal ("HTTP 429").
    cause: str
    # The sink has accepted nothing since this time. It is NEVER if the sink is not refusing.
    refusing_since: float


class Pacer(Protocol):
    def ask(self, ask: Ask, now: float) -> Grant: ...


class Pace(Struct, array_like=True):
    """All of one sink's pacing state. It is a Struct so that it can be kept in shared memory."""

    rate_limit: float
    by_refusals: RefusalLimit
    by_latency: LatencyLimit
    # These two lists have an item for each process. A process's wait starts anew at each request
    # that it is granted, and is NEVER while the process wants nothing.
    in_flight: list[int]
    waiting_since: list[float]
    last_refusal: str = ""
    # When requests are spaced out, the latest request to start was due at this time.
    last_due_at: float = -NEVER
    last_accepted_at: float = -NEVER
    refusing_since: float = NEVER

    @classmethod
    def of(cls, concurrency: int, rate_limit: float = 0, processes: int = 1) -> "Pace":
        """Returns the initial state, in which both limits are at `concurrency`."""
        return cls(
            rate_limit=rate_limit,
            by_refusals=RefusalLimit(max_limit=concurrency, limit=concurrency),
            by_latency=LatencyLimit(max_limit=concurrency, limit=concurrency),
            in_flight=[0] * processes,
            waiting_since=[NEVER] * processes,
        )

    def ask(self, ask: Ask, now: float) -> Grant:
        self._note_replies(ask, now)
        limit = min(self.by_refusals.max_in_flight, self.by_latency.limit)
        interval = max(self.by_refusals.interval, 1 / self.rate_limit if self.rate_limit else 0)
        process = ask.process
        self.in_flight[process] = ask.in_flight
        self.waiting_since[process] = min(self.waiting_since[process], now) if ask.wanted else NEVER
        slots = min(ask.wanted, self._free_slots(process, limit, now))
        count = slots
        ask_at = NEVER
        if interval and slots:
            catch_up = _MAX_CATCH_UP if interval < _MAX_CATCH_UP else 0
            due_at = max(self.last_due_at + interval, now - catch_up)
            count = min(slots, int((now - due_at) // interval) + 1) if due_at <= now else 0
            if count:
                self.last_due_at = due_at + (count - 1) * interval
            if count < slots:
                ask_at = self.last_due_at + interval
        self.in_flight[process] += count
        if count:
            self.waiting_since[process] = now if count < ask.wanted else NEVER
        if slots < ask.wanted and len(self.in_flight) > 1:
            ask_at = min(ask_at, now + _POLL_INTERVAL)
        rate = 1 / interval if interval else None
        cause = self._cause(limit, interval)
        # This can run for every request, so the arguments are positional, which is faster.
        return Grant(count, ask_at, limit, rate, cause, self.refusing_since)

    def _note_replies(self, ask: Ask, now: float) -> None:
        in_flight = sum(self.in_flight)
        if accepted := ask.accepted:
            latency = now - sum(accepted) / len(accepted)
            self.by_refusals.note_accepted(len(accepted), latency, in_flight, now)
            is_limit_in_use = in_flight >= self.by_latency.limit * 0.8
            self.by_latency.note_accepted(accepted, is_limit_in_use, now)
            self.last_accepted_at = now
            self.refusing_since = NEVER
        if ask.refused:
            self.by_refusals.note_refused(len(ask.refused) - ask.repeats, in_flight, now)
            since = max(min(ask.refused), self.last_accepted_at)
            self.last_refusal = ask.refusal
            self.refusing_since = min(self.refusing_since, since)

    def _free_slots(self, process: int, limit: int, now: float) -> int:
        """Returns how many more requests a process may have in flight.

        The processes that are waiting share the limit evenly.
        """
        waiting_since = self.waiting_since
        longest_waiter = min(range(len(waiting_since)), key=waiting_since.__getitem__)
        is_another_starved = (
            longest_waiter != process
            and now - waiting_since[longest_waiter] > _STARVED_AFTER
            and not self.in_flight[longest_waiter]
        )
        if is_another_starved:
            if not self.in_flight[process] and (limit == 1 or self.rate_limit):
                return 0  # The next request is left to the starved process.
            limit -= 1
        share = ceil(limit / max(1, sum(since < NEVER for since in waiting_since)))
        return max(0, min(limit - sum(self.in_flight), share - self.in_flight[process]))

    def _cause(self, limit: int, interval: float) -> str:
        if interval:
            return self.last_refusal if interval == self.by_refusals.interval else "rate_limit"
        if limit == self.by_refusals.max_limit:
            return "concurrency"
        return self.last_refusal if limit == self.by_refusals.max_in_flight else "queueing"
