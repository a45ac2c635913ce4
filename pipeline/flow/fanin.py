"""Gathers the outcomes of an entry's events, and decides its ack or nack once all are in."""

from msgspec import Struct

from pipeline.flow.record import Progress
from pipeline.flow.retry import RetryPolicy, spent_reason
from pipeline.flow.work import EventRef, Outcome, Rejection, Result, is_retry

_DONE = (Outcome.ACCEPTED, Outcome.DROPPED)


class Pass(Struct, gc=False):
    """The end of a pass that must be written to the entry's record."""

    ticket: str
    key: str
    sinks: dict[str, Progress]
    delays: dict[str, float]  # by sink, the backoff after a failed send


class Settlement(Struct):
    """One atomic call to the broker."""

    acks: list[tuple[str, str]] = []  # ticket, and record key or ""
    passes: list[Pass] = []
    rejections: list[Rejection] = []

    def tickets(self) -> list[str]:
        return (
            [ticket for ticket, _ in self.acks]
            + [ended.ticket for ended in self.passes]
            + [rejection.message_id for rejection in self.rejections]
        )


class FanIn:
    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._open: dict[str, list[tuple[EventRef, Result]]] = {}
        # A ref of each ticket in `settlement.passes`, to name the entry in the logs.
        self.refs: dict[str, EventRef] = {}

    def add(self, result: Result, refs: list[EventRef], settlement: Settlement) -> None:
        done = result.outcome in _DONE
        for ref in refs:
            ticket = ref.ticket
            if ref.parts == 1 and done and not is_retry(ticket):
                settlement.acks.append((ticket, ref.key))
                continue
            outcomes = self._open.setdefault(ticket, [])
            outcomes.append((ref, result))
            if len(outcomes) < ref.parts:
                continue
            del self._open[ticket]
            if not is_retry(ticket) and all(part.outcome in _DONE for _, part in outcomes):
                settlement.acks.append((ticket, ref.key))
            else:
                settlement.passes.append(self._conclude(outcomes))
                self.refs[ticket] = ref

    def _conclude(self, outcomes: list[tuple[EventRef, Result]]) -> Pass:
        ended = Pass(outcomes[0][0].ticket, outcomes[0][0].key, {}, {})
        for ref, result in outcomes:
            progress = ended.sinks.setdefault(ref.sink, Progress(tries=ref.tries))
            if result.outcome not in _DONE:
                progress.owed |= ref.kind
            if result.outcome in (Outcome.FAILED, Outcome.REFUSED):
                # However many of its events failed, a pass spends one try.
                progress.tries, progress.reply = ref.tries + 1, result.reply
                delay = self._policy.delay(progress.tries, result.retry_after)
                ended.delays[ref.sink] = max(delay, ended.delays.get(ref.sink, 0))
                if self._policy.is_spent(progress.tries):
                    progress.given_up = spent_reason(ref.sink, progress.tries, result.reply)
            elif result.outcome is Outcome.UNDELIVERABLE:
                progress.given_up = result.reply
            elif result.outcome in _DONE and ref.sink not in ended.delays:
                dropped = result.outcome is Outcome.DROPPED
                progress.reply = f"dropped: {result.reply}" if dropped else result.reply
        return ended
