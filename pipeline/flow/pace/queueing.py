"""The pace that a sink's reply times allow.

A sink that queues refuses nothing, but even its fastest replies slow down. The limit is then cut
on trial, and the cut is undone if the sink then accepts less and is no faster: it was only slow.
"""

from msgspec import Struct

from pipeline.flow import NEVER

_ROUND = 0.1
_ROUND_REPLIES = 16
_WAIT = 0.15  # Requests may queue this long, or half as long as they take, so that it never idles.
_WORTH_A_CUT = 0.6


class _Round(Struct, array_like=True):
    began: float
    replies: int = 0
    seconds: float = 0
    fastest: float = NEVER


class _Trial(Struct, array_like=True):
    began: float
    limit_before: int
    least_rate: float
    fastest_before: float


class Queueing(Struct, array_like=True):
    most: int
    limit: int
    unloaded: float = NEVER  # the fastest reply, with nothing queued
    round: _Round | None = None
    trial: _Trial | None = None

    def note_accepted(self, sent_at: list[float], is_in_use: bool, now: float) -> None:
        """`is_in_use` says whether there were requests to fill the limit."""
        if self.trial:
            sent_at = [at for at in sent_at if at >= self.trial.began]
        if not sent_at:
            return
        self.unloaded = min(self.unloaded, fastest := now - max(sent_at))
        if not (round_ := self.round):  # Its rate counts from a reply.
            self.round = _Round(now)
            return
        round_.replies += len(sent_at)
        round_.seconds += now * len(sent_at) - sum(sent_at)
        round_.fastest = min(round_.fastest, fastest)
        # Replies may come in waves, and a rate needs a whole one.
        wave = round_.seconds / round_.replies * (1 if self.trial else 0.5)
        is_long = now - round_.began >= max(_ROUND, self.unloaded, wave)
        if is_long and round_.replies >= min(_ROUND_REPLIES, self.limit):
            self.round = _Round(now)
            self._judge(round_, is_in_use, now)

    def _judge(self, round_: _Round, is_in_use: bool, now: float) -> None:
        rate = round_.replies / (now - round_.began)
        mean = round_.seconds / round_.replies
        if trial := self.trial:
            self.trial = None
            is_as_slow = round_.fastest > (trial.fastest_before + self.unloaded) / 2
            if is_as_slow and rate < trial.least_rate and is_in_use:
                self.limit = trial.limit_before
                self.unloaded = round_.fastest
            return
        work = mean - (round_.fastest - self.unloaded)
        aim = work + max(_WAIT, work / 2)
        fitting = min(max(2, round(rate * aim)), self.most)
        if aim < mean * _WORTH_A_CUT and fitting < self.limit * _WORTH_A_CUT:
            self.trial = _Trial(now, self.limit, (rate + fitting / mean) / 2, round_.fastest)
            self.limit = fitting
            self.round = None
        elif aim > mean:
            self.limit = max(self.limit, fitting)
