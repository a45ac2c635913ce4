"""The source: relays a queue's messages to the stream, and acks each once its entry is settled.

It outlives restarts of the other stages, since closing its connection would spend deliveries.
"""

from collections.abc import Iterable
from typing import Any

from pipeline.broker.stream.relay import News, Receipts, relay
from pipeline.entry.malformed import identify
from pipeline.errors import LostWritesError, OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Relay
from pipeline.flow.replicas import Replicas
from pipeline.sources.interface import Room
from pipeline.sources.settings import source_of
from pipeline.telemetry.model import Heartbeat, SourceState
from procs.runtime.child import RETRY_INTERVAL, Child

# How often it asks for receipts: while they come, while it waits for some, and when idle.
_BUSY_POLL = 0.01
_WAITING_POLL = 0.1
_IDLE_POLL = 1.0


def main(child: Child) -> None:
    child.run(Source(child))


class Source:
    def __init__(self, child: Child) -> None:
        self._child = child
        self._settings = child.node.settings.source
        plan = child.node.plan
        self._broker = child.broker()
        # A batch more than the window, so that the next is always ready.
        self._most = Room(plan.window + child.node.settings.batch.size, plan.window_bytes)
        self._consumer = source_of(self._settings).open(self._most)
        self._relay = Relay()
        self._receipts = Receipts(
            self._broker,
            self._settings.max_waiting_bytes,
            awaits_replicas=child.node.awaits_replicas,
        )
        self._hear_at = -NEVER
        self._rest_until = -NEVER
        self._last_news = -NEVER
        self._news = News(0, 0, is_full=False, has_unread=False)
        self._has_redis = False
        self._empty_since = NEVER

    def sources(self) -> Iterable[Any]:
        return [self._consumer.fileno()]

    def describe(self, heartbeat: Heartbeat) -> None:
        depth = self._consumer.depth
        heartbeat.source = SourceState(
            name=self._settings.name,
            backlog=depth.backlog if depth else 0,
            is_counted=bool(depth and depth.is_counted),
            held=self._relay.count,
            waiting_bytes=self._news.waiting_bytes,
            dead_bytes=self._news.dead_bytes,
            is_full=self._news.is_full,
            is_taking=self._is_taking(heartbeat.at),
            is_empty=bool(depth and depth.at > self._empty_since),
        )

    def step(self, now: float) -> float | None:
        child = self._child
        consumer = self._consumer
        self._receive(now)
        if now >= self._rest_until:
            self._use_redis(now)
        self._report_rejected()
        self._note_emptiness(now)
        finishable = self._relay.count - len(self._relay.without_room)
        is_drained = child.drain_began <= now and finishable <= 0 and consumer.is_quiet()
        if is_drained or child.stopping:
            consumer.close()
            return None
        redis_at = max(min(self._relay.due_at(), self._hear_at), self._rest_until)
        return min(redis_at, consumer.wake_at())

    def _is_taking(self, now: float) -> bool:
        is_wanted = self._child.may_take and now < self._child.drain_began
        return is_wanted and self._has_redis and not (self._news.is_full or self._news.has_unread)

    def _receive(self, now: float) -> None:
        room = Room(self._most.count - self._relay.count, self._most.bytes - self._relay.bytes)
        arrivals = self._consumer.step(now, room, taking=self._is_taking(now))
        self._child.set_outage("source", self._consumer.outage)
        if arrivals.is_fresh_start:
            self._relay = Relay()
        if arrivals.messages:
            self._relay.add(arrivals.messages, now)
            self._child.counts["source_received",] += len(arrivals.messages)

    def _use_redis(self, now: float) -> None:
        try:
            if now >= self._hear_at:  # First, since a full Redis still gives receipts.
                self._hear(now)
            if chunk := self._relay.next_chunk(now):
                self._relay.note_relayed(relay(self._broker, [m.body for m in chunk]))
                self._last_news = now
                self._hear_at = min(self._hear_at, now + _BUSY_POLL)
        except LostWritesError:  # It has every message still, so it needs no restart.
            self._broker.caller.accept_loss()
            self._relay.doubt_all()
            self._hear_at = -NEVER
        except OutageError as error:
            self._child.warnings.pop("replicas", None)  # It is stale, and would hide the cause.
            self._child.set_outage("redis", error)
            self._has_redis = False
            self._hear_at = -NEVER
            self._rest_until = now + RETRY_INTERVAL
        else:
            self._child.set_outage("redis", None)
            self._has_redis = True

    def _hear(self, now: float) -> None:
        consumer = self._consumer
        held = self._relay
        rejects = consumer.can_reject and self._settings.when_full != "block"
        # In an outage the entries may not even be saved, so their broker must keep them.
        overdue_at = now - consumer.longest_hold if self._child.may_take else -NEVER
        news = self._receipts.hear(held.to_audit(now), held.overdue(overdue_at), rejects=rejects)
        if replicas := self._receipts.replication.replicas:
            self._report_replicas(replicas)
        if overdue := held.ack_early(news.kept):
            self._child.repeats.warning("acked_early", len(overdue), seconds=consumer.longest_hold)
        acked, rejected = held.settle(news.receipts, now, overdue_at, can_reject=rejects)
        held.note_lost(news.lost)
        if not news.is_full:
            held.note_room()
        elif not self._news.is_full:
            self._child.repeats.warning("source_paused", setting="source.max_waiting_bytes")
        if rejected:
            consumer.reject(rejected, now)
        consumer.ack(overdue + acked, now)
        self._child.counts["source_acked",] += len(overdue) + len(acked)
        self._news = news
        if news.receipts or news.lost or news.kept:
            self._last_news = now
        longest = _WAITING_POLL if held.count or news.is_full or news.has_unread else _IDLE_POLL
        self._hear_at = now + min(max((now - self._last_news) / 4, _BUSY_POLL), longest)

    def _report_replicas(self, replicas: Replicas) -> None:
        self._child.warnings.pop("replicas", None)
        if not replicas.missing:
            return
        effect = "holds its acks" if replicas.are_awaited else "acks without them"
        self._child.warnings["replicas"] = (
            f"{replicas.missing} of Redis's replicas did not confirm the latest writes, and the "
            f"source {effect}; see `INFO replication` on the primary"
        )
        if not replicas.are_awaited:
            self._child.repeats.warning("replica_passed_over", replicas=replicas.missing)

    def _report_rejected(self) -> None:
        if messages := self._consumer.take_rejected():
            self._child.counts["source_rejected",] += len(messages)
            fields = {"setting": "source.max_waiting_bytes"} | identify(messages[0].body)
            self._child.repeats.warning("entries_rejected", len(messages), **fields)

    def _note_emptiness(self, now: float) -> None:
        """Messages may be on their way at one count of nothing, so it takes a later one too."""
        depth = self._consumer.depth
        is_empty = depth and not (depth.backlog or depth.held or self._relay.count)
        self._empty_since = min(self._empty_since, now) if is_empty else NEVER
