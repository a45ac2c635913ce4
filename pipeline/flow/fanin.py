"""Gathers the outcomes of an entry's events, and decides its ack or nack once all are in."""

from msgspec import Struct

from pipeline.flow.backoff import RetryPolicy, spent_reason
from pipeline.flow.record import Progress
from pipeline.flow.work import Fate, Label, Rejection, Result, is_retry

_DONE = (Fate.ACCEPTED, Fate.DROPPED)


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
        self._open: dict[str, list[tuple[Label, Result]]] = {}
        # A label of each ticket in `settlement.passes`, to name the entry in the logs.
        self.labels: dict[str, Label] = {}

    def add(self, result: Result, labels: list[Label], settlement: Settlement) -> None:
        done = result.fate in _DONE
        for label in labels:
            ticket = label.ticket
            if label.parts == 1 and done and not is_retry(ticket):
                settlement.acks.append((ticket, label.key))
                continue
            outcomes = self._open.setdefault(ticket, [])
            outcomes.append((label, result))
            if len(outcomes) < label.parts:
                continue
            del self._open[ticket]
            if not is_retry(ticket) and all(part.fate in _DONE for _, part in outcomes):
                settlement.acks.append((ticket, label.key))
            else:
                settlement.passes.append(self._conclude(outcomes))
                self.labels[ticket] = label

    def _conclude(self, outcomes: list[tuple[Label, Result]]) -> Pass:
        ended = Pass(outcomes[0][0].ticket, outcomes[0][0].key, {}, {})
        for label, result in outcomes:
            progress = ended.sinks.setdefault(label.sink, Progress(tries=label.tries))
            if result.fate not in _DONE:
                progress.owed |= label.kind
            if result.fate in (Fate.FAILED, Fate.REFUSED):
                # However many of its events failed, a pass spends one try.
                progress.tries, progress.reply = label.tries + 1, result.reply
                delay = self._policy.delay(progress.tries, result.retry_after)
                ended.delays[label.sink] = max(delay, ended.delays.get(label.sink, 0))
                if self._policy.is_spent(progress.tries):
                    progress.given_up = spent_reason(label.sink, progress.tries, result.reply)
            elif result.fate is Fate.UNDELIVERABLE:
                progress.given_up = result.reply
            elif result.fate in _DONE and label.sink not in ended.delays:
                dropped = result.fate is Fate.DROPPED
                progress.reply = f"dropped: {result.reply}" if dropped else result.reply
        return ended
