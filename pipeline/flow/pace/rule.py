"""One sink's pace, over all of a node's delivery processes."""

from math import ceil
from typing import Protocol

from msgspec import Struct

from pipeline.flow import NEVER
from pipeline.flow.pace.queueing import Queueing
from pipeline.flow.pace.refusals import Refusals

_CATCH_UP = 0.02  # A loop may wake this late, and lose none of a rate.
_ASK_AGAIN = 0.01  # while other processes have the whole limit
_TURN = 0.2  # A process that has had no request for this long is left one.


class Ask(Struct):
    """What a process has seen since it last asked, and what it wants. Times are of sending."""

    process: int
    wanted: int = 0  # requests that it could start
    in_flight: int = 0
    accepted: list[float] = []
    refused: list[float] = []  # for overload
    refusal: str = ""  # the latest, in words
    repeats: int = 0  # those of entries that were refused just before, which say nothing new


class Grant(Struct, frozen=True):
    count: int
    ask_at: float  # when to ask for the rest, unless a reply comes first
    limit: int
    rate: float | None  # requests a second
    cause: str  # the setting that limits it, `queueing`, or a refusal
    refusing_since: float  # It has accepted nothing from then on.


class Pacer(Protocol):
    def ask(self, ask: Ask, now: float) -> Grant: ...


class Pace(Struct, array_like=True):
    rate_limit: float
    refusals: Refusals
    queueing: Queueing
    in_flight: list[int]  # by process
    wanting_since: list[float]  # by process; since its last grant
    refusal: str = ""
    started_at: float = -NEVER  # when the latest request was due
    accepted_at: float = -NEVER
    refusing_since: float = NEVER

    @classmethod
    def of(cls, concurrency: int, rate_limit: float = 0, processes: int = 1) -> "Pace":
        rules = Refusals(concurrency, concurrency), Queueing(concurrency, concurrency)
        return cls(rate_limit, *rules, [0] * processes, [NEVER] * processes)

    def ask(self, ask: Ask, now: float) -> Grant:
        self._note(ask, now)
        limit = min(self.refusals.limit, self.queueing.limit)
        gap = max(self.refusals.gap, 1 / self.rate_limit if self.rate_limit else 0)
        self.in_flight[me := ask.process] = ask.in_flight
        self.wanting_since[me] = min(self.wanting_since[me], now) if ask.wanted else NEVER
        count = min(ask.wanted, self._room(me, limit, now))
        allowed = count
        ask_at = NEVER
        if gap and allowed:
            due = max(self.started_at + gap, now - _CATCH_UP * (gap < _CATCH_UP))
            count = min(allowed, int((now - due) // gap) + 1) if due <= now else 0
            if count:
                self.started_at = due + (count - 1) * gap
            if count < allowed:
                ask_at = self.started_at + gap
        self.in_flight[me] += count
        if count:
            self.wanting_since[me] = now if count < ask.wanted else NEVER
        if allowed < ask.wanted and len(self.in_flight) > 1:
            ask_at = min(ask_at, now + _ASK_AGAIN)
        rate = 1 / gap if gap else None
        return Grant(count, ask_at, limit, rate, self._cause(limit, gap), self.refusing_since)

    def _note(self, ask: Ask, now: float) -> None:
        in_flight = sum(self.in_flight)
        if accepted := ask.accepted:
            latency = now - sum(accepted) / len(accepted)
            self.refusals.note_accepted(len(accepted), latency, in_flight, now)
            is_in_use = in_flight >= self.queueing.limit * 0.8
            self.queueing.note_accepted(accepted, is_in_use, now)
            self.accepted_at = now
            self.refusing_since = NEVER
        if ask.refused:
            self.refusals.note_refused(len(ask.refused) - ask.repeats, in_flight, now)
            since = max(min(ask.refused), self.accepted_at)
            self.refusal = ask.refusal
            self.refusing_since = min(self.refusing_since, since)

    def _room(self, me: int, limit: int, now: float) -> int:
        """The processes that want more share the limit evenly."""
        times = self.wanting_since
        longest = min(range(len(times)), key=times.__getitem__)
        if longest != me and now - times[longest] > _TURN and not self.in_flight[longest]:
            if not self.in_flight[me] and (limit == 1 or self.rate_limit):
                return 0
            limit -= 1
        share = ceil(limit / max(1, sum(since < NEVER for since in times)))
        return max(0, min(limit - sum(self.in_flight), share - self.in_flight[me]))

    def _cause(self, limit: int, gap: float) -> str:
        if gap:
            return self.refusal if gap == self.refusals.gap else "rate_limit"
        if limit == self.refusals.most:
            return "concurrency"
        return self.refusal if limit == self.refusals.limit else "queueing"
