"""Sends one sink's events from memory: the outbox decides, and the loop's transport sends."""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from pipeline.events.envelope import ATTEMPT, event_id
from pipeline.flow import NEVER
from pipeline.flow.outbox import Outbox
from pipeline.flow.work import Event, Outcome, Result, SinkEvents
from pipeline.sinks.interface import Sent, SinkSettings
from pipeline.stages.delivery.digests import Digests
from pipeline.stages.status import Status
from pipeline.telemetry.model import SinkState

Outcomes = list[tuple[Result, list[Event]]]

_ATTEMPT_ENDING = event_id("", ATTEMPT)


class StartSends(Struct):
    """The action of making one request to the sink for each batch."""

    sink: str
    batches: list[list[Event]]


class SendsEnded(Struct):
    """The message that gives those same batches back, each with its result."""

    sink: str
    sent: list[Sent]


class Sender:
    """It adds what the loop must do to `actions`."""

    def __init__(
        self, settings: SinkSettings, outbox: Outbox, status: Status, actions: list[object]
    ) -> None:
        self.sink = settings.name
        self.outbox = outbox
        self.last_error = ""
        # The sink has accepted these alerts. The caller empties the list.
        self.told: list[Event] = []
        self._status = status
        self._actions = actions
        after = settings.digest_after
        self._digests = Digests(after, settings.digest_window) if after else None

    @property
    def is_dropping(self) -> bool:
        return False

    def offer(self, events: SinkEvents, now: float) -> None:
        self._add_to_outbox(events, now)

    def drop(self, test: Callable[[Event], bool], result: Result) -> None:
        self._send_digest()
        self.outbox.drop(test, result)

    def note_ended(self, sent: list[Sent], now: float) -> None:
        for result, alike in groupby(sent, key=itemgetter(1)):
            batches = [batch for batch, _ in alike]
            self._count(result, batches)
            self.outbox.finish(result, batches, now)

    def step(self, now: float, *, is_stopping: bool) -> Outcomes:
        """Starts the sends that are due. Returns the outcomes that the collector must hear of."""
        if self._digests and (is_stopping or now >= self._digests.send_at):
            self._send_digest()
        if is_stopping:
            self.outbox.defer_waiting()
        if batches := self.outbox.dispatch(now):
            self._actions.append(StartSends(self.sink, batches))
        outcomes = self.outbox.ended
        self.outbox.ended = []
        return outcomes

    def close(self) -> bool:
        """Returns whether it is closed. Until then, the caller steps it and calls this again."""
        return True

    def wake_at(self, now: float) -> float:
        return min(self.outbox.wake_at(now), self._digests.send_at if self._digests else NEVER)

    def describe(self, now: float) -> SinkState:
        outbox = self.outbox
        return SinkState(
            waiting=outbox.waiting,
            sending=outbox.sending,
            requests=outbox.requests,
            saturated=outbox.saturated,
            behind=outbox.behind,
            circuit_open=outbox.circuit.is_open,
            gathered=self._digests.count_gathered(now) if self._digests else 0,
            last_error=self.last_error,
            limit=outbox.pace.grant.limit,
            rate_limit=outbox.pace.grant.rate,
            limited_by=outbox.pace.grant.cause,
        )

    def count_drop(self, reason: str, count: int, **ids: str) -> None:
        self._status.counts["sink_dropped", self.sink, reason] += count
        self._status.repeating("events_dropped", count, sink=self.sink, reason=reason, **ids)

    def _add_to_outbox(self, events: SinkEvents, now: float) -> None:
        if self._digests:
            events, gathered = self._digests.sort(events, now)
            if gathered:
                self.outbox.ended.append((self._digests.deferral(now), gathered))
        self.outbox.add(events, now)

    def _send_digest(self) -> None:
        if self._digests and (events := self._digests.take()):
            self.outbox.add_message(events)

    def _count(self, result: Result, batches: list[list[Event]]) -> None:
        counts = self._status.counts
        count = sum(map(len, batches))
        counts["sink_requests", self.sink] += len(batches)
        if result.outcome is Outcome.ACCEPTED:
            counts["sink_accepted", self.sink] += count
            self.told += [
                e for batch in batches for e in batch if not e.id.endswith(_ATTEMPT_ENDING)
            ]
        elif result.outcome is not Outcome.DEFERRED:
            counts["sink_failed", self.sink] += count
            self.last_error = result.reply
            ids = batches[0][0].ref.ids()
            self._status.repeating("send_failed", count, sink=self.sink, error=result.reply, **ids)
