"""Relays a source's messages to one stream, and collects their receipts."""

from msgspec import Struct

from pipeline.broker.relay.requests import (
    AcceptLostWrites,
    Answer,
    Collected,
    CollectReceipts,
    Question,
    Relayed,
    RelayMessages,
)
from pipeline.errors import LostWritesError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held, Relay
from pipeline.flow.replicas import Replicas
from pipeline.stages.core import Failure
from pipeline.stages.outages import RedisOutage
from pipeline.stages.status import Status

# The source asks for receipts this often: while they keep coming, while it awaits some, and when
# idle.
_BUSY_POLL = 0.01
_WAITING_POLL = 0.1
_IDLE_POLL = 1.0


class Terms(Struct):
    """What holds for all of a source's streams now."""

    max_waiting_bytes: int
    waiting_bytes: int
    can_reject: bool
    max_hold_seconds: float
    # In an outage the entries may not even be saved, so their broker must keep them.
    may_ack_early: bool


class StreamRelay:
    def __init__(self, status: Status) -> None:
        self._status = status
        self.relay = Relay()
        self._asked_for = self.relay
        self.answer = Answer()
        self._outage = RedisOutage(status)
        self._request: object = None
        self._must_accept_loss = False
        self._has_reached_redis = False
        self._handled_ids: list[str] = []
        self._last_overdue_id: str | None = None
        self._overdue_at = -NEVER
        self._collect_at = -NEVER
        self._last_news_at = -NEVER

    @property
    def can_take_more(self) -> bool:
        has_redis = self._has_reached_redis and not self._outage.is_on
        return has_redis and not (self.answer.is_full or self.answer.has_unread)

    def wake_at(self) -> float:
        if self._request:
            return NEVER
        return max(min(self.relay.due_at(), self._collect_at), self._outage.retry_at)

    def start_afresh(self) -> None:
        """Forgets the messages of a connection to the queue that has ended."""
        self.relay = Relay()

    def next_request(self, now: float, terms: Terms) -> object:
        if self._request or now < self._outage.retry_at:
            return None
        if self._must_accept_loss:
            self._must_accept_loss = False
            self._request = AcceptLostWrites()
        # Receipts come first, since a full Redis still gives those.
        elif now >= self._collect_at:
            self._request = CollectReceipts(self._question(now, terms))
        elif chunk := self.relay.next_chunk(now):
            self._request = RelayMessages(bodies=[message.body for message in chunk])
        else:
            self._outage.end()
        self._asked_for = self.relay
        return self._request

    def receive(self, reply: object, now: float, terms: Terms) -> tuple[list[Held], list[Held]]:
        """Returns the messages to ack, and the messages to reject."""
        request = self._request
        self._request = None
        if isinstance(reply, Failure):
            self._note_failure(reply, now)
            return [], []
        self._outage.note_success(request)
        self._has_reached_redis = True
        if self._asked_for is not self.relay:  # The reply is about messages that are forgotten.
            return [], []
        if isinstance(reply, Relayed):
            self.relay.note_relayed(reply.ids)
            self._last_news_at = now
            self._collect_at = min(self._collect_at, now + _BUSY_POLL)
        elif isinstance(reply, Collected):
            if reply.replicas:
                self._report_replicas(reply.replicas)
            settled = self._apply(reply.answer, now, terms)
            self._schedule_collection(reply.answer, now)
            return settled
        return [], []

    def _note_failure(self, failure: Failure, now: float) -> None:
        self._collect_at = -NEVER
        if isinstance(failure.error, LostWritesError):
            # The source still has every message, so it can make the lost copies again.
            self._must_accept_loss = True
            self.relay.check_all()
        else:
            self._outage.note_failure(failure, now)
            self._status.warnings.pop("replicas", None)  # It is stale, and would hide the cause.

    def _question(self, now: float, terms: Terms) -> Question:
        self._overdue_at = now - terms.max_hold_seconds if terms.may_ack_early else -NEVER
        if overdue_ids := self.relay.overdue(self._overdue_at):
            self._last_overdue_id = overdue_ids[-1]
        return Question(
            handled_ids=self._handled_ids,
            checked_ids=self.relay.to_check(now),
            overdue_ids=overdue_ids,
            max_waiting_bytes=str(terms.max_waiting_bytes),
            bytes_elsewhere=str(terms.waiting_bytes - self.answer.waiting_bytes),
            can_reject=terms.can_reject,
            last_overdue_id=self._last_overdue_id,
        )

    def _apply(self, answer: Answer, now: float, terms: Terms) -> tuple[list[Held], list[Held]]:
        relay = self.relay
        if early := relay.ack_early(answer.early_ack_ids):
            self._status.repeating("acked_early", len(early), seconds=terms.max_hold_seconds)
        acks, rejects = relay.settle(
            answer.receipts, now, self._overdue_at, can_reject=terms.can_reject
        )
        relay.note_lost(answer.lost_ids)
        if not answer.is_full:
            relay.note_room()
        elif not self.answer.is_full:
            self._status.repeating("source_paused", setting="source.max_waiting_bytes")
        self.answer = answer
        self._handled_ids = list(answer.receipts)
        if not answer.has_unread:
            self._last_overdue_id = None
        return early + acks, rejects

    def _schedule_collection(self, answer: Answer, now: float) -> None:
        if answer.receipts or answer.lost_ids or answer.early_ack_ids:
            self._last_news_at = now
        is_waiting = self.relay.count or answer.is_full or answer.has_unread
        pause = max((now - self._last_news_at) / 4, _BUSY_POLL)
        self._collect_at = now + min(pause, _WAITING_POLL if is_waiting else _IDLE_POLL)

    def _report_replicas(self, replicas: Replicas) -> None:
        self._status.warnings.pop("replicas", None)
        if not replicas.missing:
            return
        effect = "holds its acks" if replicas.are_awaited else "acks without them"
        self._status.warnings["replicas"] = (
            f"{replicas.missing} of Redis's replicas did not confirm the latest writes, and the "
            f"source {effect}; see `INFO replication` on the primary"
        )
        if not replicas.are_awaited:
            self._status.repeating("replica_passed_over", replicas=replicas.missing)
