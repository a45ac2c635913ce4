"""Gathers the outcomes of an entry's events, and decides its ack or nack once all are in."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from pipeline.flow.record import Progress
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import FALLEN_BEHIND, Ack, DeliveryTag, EventRef, Outcome, Rejection, Result

_DONE = (Outcome.ACCEPTED, Outcome.DROPPED)


class Pass(Struct, omit_defaults=True, gc=False):
    """The end of a pass that must be written to the entry's record."""

    tag: DeliveryTag
    key: str
    sinks: dict[str, Progress]
    delays: dict[str, float]  # by sink, the backoff after a failed send
    # If it is to be parked: what a source's entry does instead, past max_waiting_bytes.
    overflow: Literal["park", "reject", "block"] | None = None


class Settlement(Struct):
    """One atomic call to the broker."""

    acks: list[Ack] = []
    passes: list[Pass] = []
    rejections: list[Rejection] = []

    def tags(self) -> list[DeliveryTag]:
        return (
            [ack.tag for ack in self.acks]
            + [ended.tag for ended in self.passes]
            + [DeliveryTag(rejection.message_id) for rejection in self.rejections]
        )


class FanIn:
    def __init__(self, policy: RetryPolicy, blocking: Collection[str] = ()) -> None:
        self._policy = policy
        self._blocking = blocking
        self._open: dict[DeliveryTag, list[tuple[EventRef, Result]]] = {}
        # A ref of each tag in `settlement.passes`, to name the entry in the logs.
        self.refs: dict[DeliveryTag, EventRef] = {}

    def add(self, result: Result, refs: list[EventRef], settlement: Settlement) -> None:
        done = result.outcome in _DONE
        for ref in refs:
            tag = ref.tag
            if ref.parts == 1 and done and not tag.is_retry:
                settlement.acks.append(Ack(tag, ref.key))
                continue
            outcomes = self._open.setdefault(tag, [])
            outcomes.append((ref, result))
            if len(outcomes) < ref.parts:
                continue
            del self._open[tag]
            if not tag.is_retry and all(part.outcome in _DONE for _, part in outcomes):
                settlement.acks.append(Ack(tag, ref.key))
            else:
                settlement.passes.append(self._conclude(outcomes))
                self.refs[tag] = ref

    def _conclude(self, outcomes: list[tuple[EventRef, Result]]) -> Pass:
        ended = Pass(outcomes[0][0].tag, outcomes[0][0].key, {}, {})
        for ref, result in outcomes:
            progress = ended.sinks.setdefault(ref.sink, Progress(tries=ref.tries))
            if result.outcome in _DONE:
                if ref.sink not in ended.delays:  # A failure's reply says more.
                    dropped = result.outcome is Outcome.DROPPED
                    progress.reply = f"dropped: {result.reply}" if dropped else result.reply
                continue
            next_try = self._policy.next_try(ref, result)
            progress.owed |= ref.kind
            progress.given_up = next_try.given_up or progress.given_up
            if next_try.delay is not None:  # However many events failed, a pass spends one try.
                progress.tries = next_try.tries
                progress.reply = result.reply
                ended.delays[ref.sink] = max(next_try.delay, ended.delays.get(ref.sink, 0))
        if ended.tag.is_retry and any(result.outcome in _DONE for _, result in outcomes):
            ended.delays.setdefault(ended.tag.sink, 0)  # It did not come back unsent.
        ended.overflow = self._overflow(ended, outcomes)
        return ended

    def _overflow(
        self, ended: Pass, outcomes: list[tuple[EventRef, Result]]
    ) -> Literal["park", "reject", "block"] | None:
        owed = [name for name, p in ended.sinks.items() if p.owed and not p.given_up]
        if any(name in self._blocking for name in owed):
            return "block"
        if any(r.outcome is Outcome.DEFERRED and r.reply in FALLEN_BEHIND for _, r in outcomes):
            return "reject"
        return "park" if owed else None
