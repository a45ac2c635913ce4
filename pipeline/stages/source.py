"""The source relays a queue's messages to the stream, and acks each once its entry is settled.

It outlives restarts of the other stages, since closing its connection would make the queue's broker
count a failed delivery of every message that it holds.
"""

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
from pipeline.entry.malformed import identify
from pipeline.errors import LostWritesError, OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held, Relay
from pipeline.flow.replicas import Replicas
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.sources.interface import Arrivals, QueueDepth, Room
from pipeline.stages.core import Command, Core, Failure
from pipeline.stages.outages import RedisOutage
from pipeline.telemetry.model import Heartbeat, SourceState

# The source asks for receipts this often: while they keep coming, while it awaits some, and when
# idle.
_BUSY_POLL = 0.01
_WAITING_POLL = 0.1
_IDLE_POLL = 1.0


class QueueNews(Struct, kw_only=True):
    """The message that says what the queue's consumer has to report. See `Consumer`."""

    arrivals: Arrivals
    rejected: list[Held] = []
    outage: OutageError | None = None
    depth: QueueDepth | None = None
    can_reject: bool = False
    why_cannot_reject: str = ""
    max_hold_seconds: float = NEVER
    is_quiet: bool = True


class AckMessages(Struct):
    messages: list[Held]


class RejectMessages(Struct):
    messages: list[Held]


class Source(Core):
    def __init__(self, settings: Settings, plan: Plan) -> None:
        super().__init__()
        self._settings = settings.source
        # It holds a batch more than the window does, so that the next batch is always ready.
        self.capacity = Room(plan.window + settings.batch.size, plan.window_bytes)
        self._relay = Relay()
        self._queue = QueueNews(arrivals=Arrivals())
        self._answer = Answer()
        self._outage = RedisOutage(self.status)
        self._request: object = None
        self._is_resumed = False
        self._has_reached_redis = False
        self._handled_ids: list[str] = []
        self._last_overdue_id: str | None = None
        self._overdue_at = -NEVER
        self._collect_at = -NEVER
        self._last_news_at = -NEVER
        self._empty_since = NEVER

    @property
    def room(self) -> Room:
        capacity = self.capacity
        return Room(capacity.count - self._relay.count, capacity.bytes - self._relay.bytes)

    def is_taking(self, now: float) -> bool:
        """Returns whether the consumer should take more messages from the queue."""
        is_wanted = self._is_resumed and now < self._drain_began
        has_redis = self._has_reached_redis and not self._outage.is_on
        return is_wanted and has_redis and not (self._answer.is_full or self._answer.has_unread)

    def wake_at(self, now: float) -> float:
        return max(min(self._relay.due_at(), self._collect_at), self._outage.retry_at)

    def describe(self, heartbeat: Heartbeat) -> None:
        depth = self._queue.depth
        heartbeat.source = SourceState(
            name=self._settings.name,
            backlog=depth.backlog if depth else 0,
            is_counted=bool(depth and depth.is_counted),
            why_uncounted=self._settings.why_uncounted,
            held=self._relay.count,
            waiting_bytes=self._answer.waiting_bytes,
            dead_bytes=self._answer.dead_bytes,
            is_full=self._answer.is_full,
            is_taking=self.is_taking(heartbeat.at),
            is_empty=bool(depth and depth.at > self._empty_since),
        )

    def _receive(self, message: object, now: float) -> None:
        match message:
            case Command.PAUSE | Command.RESUME:
                self._is_resumed = message is Command.RESUME
            case QueueNews():
                self._note_queue(message, now)
            case Failure(error=LostWritesError()):
                # The source still has every message, so it can make the lost copies again.
                self._request = AcceptLostWrites()
                self._actions.append(self._request)
                self._relay.check_all()
                self._collect_at = -NEVER
            case Failure():
                self._request = None
                self._outage.note_failure(message, now)
                self.status.warnings.pop("replicas", None)  # It is stale, and would hide the cause.
                self._collect_at = -NEVER
            case _:
                self._note_reply(message, now)

    def _step(self, now: float) -> None:
        can_finish = self._relay.count - len(self._relay.without_room)
        # The consumer has yet to hear of the acks and rejections in `_actions`.
        is_quiet = self._queue.is_quiet and not self._actions
        is_drained = now >= self._drain_began and can_finish <= 0 and is_quiet
        self.is_finished = is_drained or self._is_stopping
        if self.is_finished or self._request or now < self._outage.retry_at:
            return
        # Receipts come first, since a full Redis still gives those.
        if now >= self._collect_at:
            self._request = CollectReceipts(self._question(now))
        elif chunk := self._relay.next_chunk(now):
            self._request = RelayMessages(bodies=[message.body for message in chunk])
        else:
            self._outage.end()
            return
        self._actions.append(self._request)

    def _note_queue(self, news: QueueNews, now: float) -> None:
        self._queue = news
        self.status.set_outage("source", news.outage)
        self.status.warnings.pop("rejecting", None)
        if news.why_cannot_reject:
            self.status.warnings["rejecting"] = (
                "at source.max_waiting_bytes the source will pause, since it cannot reject: "
                f"{news.why_cannot_reject}"
            )
        if news.arrivals.is_fresh_start:
            self._relay = Relay()
            # An ack that has yet to be sent names a message of the connection that has ended.
            self._actions[:] = [action for action in self._actions if action is self._request]
        if messages := news.arrivals.messages:
            self._relay.add(messages, now)
            self.status.counts["source_received",] += len(messages)
        if rejected := news.rejected:
            self.status.counts["source_rejected",] += len(rejected)
            fields = {"setting": "source.max_waiting_bytes"} | identify(rejected[0].body)
            self.status.repeating("entries_rejected", len(rejected), **fields)
        # Messages may be on their way when the queue counts none, so a later count must agree.
        is_empty = news.depth and not (news.depth.backlog or news.depth.held or self._relay.count)
        self._empty_since = min(self._empty_since, now) if is_empty else NEVER

    @property
    def _can_reject(self) -> bool:
        return self._queue.can_reject and self._settings.when_full != "block"

    def _question(self, now: float) -> Question:
        # In an outage the entries may not even be saved, so their broker must keep them.
        self._overdue_at = now - self._queue.max_hold_seconds if self._is_resumed else -NEVER
        if overdue_ids := self._relay.overdue(self._overdue_at):
            self._last_overdue_id = overdue_ids[-1]
        return Question(
            handled_ids=self._handled_ids,
            checked_ids=self._relay.to_check(now),
            overdue_ids=overdue_ids,
            max_waiting_bytes=str(self._settings.max_waiting_bytes),
            can_reject=self._can_reject,
            last_overdue_id=self._last_overdue_id,
        )

    def _note_reply(self, reply: object, now: float) -> None:
        self._outage.note_success(self._request)
        self._request = None
        self._has_reached_redis = True
        if isinstance(reply, Relayed):
            self._relay.note_relayed(reply.ids)
            self._last_news_at = now
            self._collect_at = min(self._collect_at, now + _BUSY_POLL)
        elif isinstance(reply, Collected):
            if reply.replicas:
                self._report_replicas(reply.replicas)
            self._apply(reply.answer, now)
            self._schedule_collection(reply.answer, now)

    def _apply(self, answer: Answer, now: float) -> None:
        relay = self._relay
        if early := relay.ack_early(answer.early_ack_ids):
            self.status.repeating("acked_early", len(early), seconds=self._queue.max_hold_seconds)
        acks, rejects = relay.settle(
            answer.receipts, now, self._overdue_at, can_reject=self._can_reject
        )
        relay.note_lost(answer.lost_ids)
        if not answer.is_full:
            relay.note_room()
        elif not self._answer.is_full:
            self.status.repeating("source_paused", setting="source.max_waiting_bytes")
        if rejects:
            self._actions.append(RejectMessages(rejects))
        if early or acks:
            self._actions.append(AckMessages(early + acks))
            self.status.counts["source_acked",] += len(early) + len(acks)
        self._answer = answer
        self._handled_ids = list(answer.receipts)
        if not answer.has_unread:
            self._last_overdue_id = None

    def _schedule_collection(self, answer: Answer, now: float) -> None:
        if answer.receipts or answer.lost_ids or answer.early_ack_ids:
            self._last_news_at = now
        is_waiting = self._relay.count or answer.is_full or answer.has_unread
        pause = max((now - self._last_news_at) / 4, _BUSY_POLL)
        self._collect_at = now + min(pause, _WAITING_POLL if is_waiting else _IDLE_POLL)

    def _report_replicas(self, replicas: Replicas) -> None:
        self.status.warnings.pop("replicas", None)
        if not replicas.missing:
            return
        effect = "holds its acks" if replicas.are_awaited else "acks without them"
        self.status.warnings["replicas"] = (
            f"{replicas.missing} of Redis's replicas did not confirm the latest writes, and the "
            f"source {effect}; see `INFO replication` on the primary"
        )
        if not replicas.are_awaited:
            self.status.repeating("replica_passed_over", replicas=replicas.missing)
