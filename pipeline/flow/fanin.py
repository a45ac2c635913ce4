"""Gathers the outcomes of an entry's events, and then decides how to settle the entry."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from pipeline.flow.record import Progress
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import (
    FALLEN_BEHIND,
    OUTDATED,
    Ack,
    DeliveryTag,
    EventRef,
    Outcome,
    Rejection,
    Result,
    Told,
)

WhenFull = Literal["park", "reject", "block"]
_Outcomes = list[tuple[EventRef, Result]]

_DONE = (Outcome.ACCEPTED, Outcome.DROPPED)


class Update(Struct, omit_defaults=True, gc=False):
    """The sinks' progress, to be written to an entry's record.

    With the other sinks' progress that is there, Redis then parks, acks or dead-letters the entry.
    """

    tag: DeliveryTag
    key: str
    sinks: dict[str, Progress]
    # By sink, this has the backoff after a failed send, in seconds.
    delays: dict[str, float]
    # This says what to do with a source's entry if parking it would pass `max_waiting_bytes`.
    when_full: WhenFull | None = None

    def sinks_to_retry(self) -> list[str]:
        return [sink for sink, got in self.sinks.items() if got.owed and not got.given_up]


class Settlement(Struct):
    acks: list[Ack] = []
    updates: list[Update] = []
    rejections: list[Rejection] = []
    # For each update this has one event's ref, so that the log can name the entry.
    refs: dict[DeliveryTag, EventRef] = {}
    told: list[Told] = []

    def tags(self) -> list[DeliveryTag]:
        return (
            [ack.tag for ack in self.acks]
            + [update.tag for update in self.updates]
            + [DeliveryTag(rejection.message_id) for rejection in self.rejections]
        )


class FanIn:
    def __init__(self, policy: RetryPolicy, blocking_sinks: Collection[str] = ()) -> None:
        self._policy = policy
        self._blocking_sinks = blocking_sinks
        self._incomplete: dict[DeliveryTag, _Outcomes] = {}

    def add(self, result: Result, refs: list[EventRef], settlement: Settlement) -> None:
        """Adds to the settlement each entry for which this was the last outcome."""
        is_done = _needs_no_record(result)
        for ref in refs:
            tag = ref.tag
            if ref.event_count == 1 and is_done and not tag.is_retry:
                settlement.acks.append(Ack(tag, ref.key))
                continue
            outcomes = self._incomplete.setdefault(tag, [])
            outcomes.append((ref, result))
            if len(outcomes) < ref.event_count:
                continue
            del self._incomplete[tag]
            if not tag.is_retry and all(_needs_no_record(each) for _, each in outcomes):
                settlement.acks.append(Ack(tag, ref.key))
            else:
                settlement.updates.append(self._to_update(outcomes))
                settlement.refs[tag] = ref

    def _to_update(self, outcomes: _Outcomes) -> Update:
        first, _ = outcomes[0]
        update = Update(first.tag, first.key, sinks={}, delays={})
        for ref, result in outcomes:
            progress = update.sinks.setdefault(ref.sink, Progress(tries=ref.tries))
            if result.outcome in _DONE:
                if ref.sink not in update.delays:  # If another event failed, that reply is kept.
                    is_dropped = result.outcome is Outcome.DROPPED
                    progress.reply = f"dropped: {result.reply}" if is_dropped else result.reply
                continue
            next_try = self._policy.next_try(ref, result)
            progress.owed |= ref.kind
            progress.given_up = next_try.given_up or progress.given_up
            if next_try.delay is not None:  # However many of its events failed, that is one try.
                progress.tries = max(progress.tries, next_try.tries)
                progress.reply = result.reply
                update.delays[ref.sink] = max(next_try.delay, update.delays.get(ref.sink, 0))
        if update.tag.is_retry and any(result.outcome in _DONE for _, result in outcomes):
            # Something was sent, so the batcher need not slow this sink's retries down.
            update.delays.setdefault(update.tag.sink, 0)
        update.when_full = self._when_full(update, outcomes)
        return update

    def _when_full(self, update: Update, outcomes: _Outcomes) -> WhenFull | None:
        sinks = update.sinks_to_retry()
        if any(sink in self._blocking_sinks for sink in sinks):
            return "block"
        if any(r.outcome is Outcome.DEFERRED and r.reply in FALLEN_BEHIND for _, r in outcomes):
            return "reject"
        return "park" if sinks else None


def _needs_no_record(result: Result) -> bool:
    """A skipped replay is written to the record, so that `trace` can tell it from a send."""
    return result.outcome in _DONE and result != OUTDATED
