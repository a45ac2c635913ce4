"""Consumes a RabbitMQ queue.

RabbitMQ counts each redelivery toward a message's delivery limit, so a pause must cause none.
Closing the channel would requeue every unacked message, so a pause only cancels the consumer. But a
quorum queue also requeues the messages that are on their way at the cancel. So the consumer first
withholds its acks, and cancels once the prefetch is used up or the queue is empty.
"""

import re
import time
from collections.abc import Sequence
from functools import partial

from pika.channel import Channel

from pipeline.common.threads import Wakeup
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held
from pipeline.sources.interface import (
    BACKOFF_AFTER_FAULT,
    DEPTH_INTERVAL,
    SILENCE_TIMEOUT,
    Arrivals,
    QueueDepth,
    Room,
)
from pipeline.sources.keys import SourceKeys
from pipeline.sources.rabbitmq.session import Session

_MAX_PREFETCH = 65535
# While messages keep coming, the loop collects them this often, and is not woken for each.
_GATHER_INTERVAL = 0.005
_CLOSE_TIMEOUT = 1.0
_PAUSE_TIMEOUT = 2.0
# A quorum queue loses acks that come just before a close, and never confirms an ack. So the
# consumer waits this long after its last ack before it closes.
_ACK_GRACE_SECONDS = 0.5
_DEAD_LETTERS_INTERVAL = 10.0
# A client cannot ask for RabbitMQ's consumer_timeout, which is 30 minutes by default. The consumer
# learns a shorter timeout only from the error that RabbitMQ sends when it expires.
_MAX_HOLD_SECONDS = 120.0
_TIMED_OUT = re.compile(r"acknowledgement .* timed out. Timeout value used: (\d+) ms")


def ask_depth(settings: SourceKeys) -> QueueDepth:
    session = Session(settings, 1, lambda: None)
    give_up_at = time.monotonic() + 2 * SILENCE_TIMEOUT
    while not (session.depth or session.link.has_ended(0.005) or time.monotonic() > give_up_at):
        pass
    session.link.close("no answer")
    session.link.has_ended(_CLOSE_TIMEOUT)
    if session.depth is None:
        raise session.link.error()
    return session.depth


class RabbitConsumer:
    why_cannot_reject = ""

    def __init__(self, settings: SourceKeys, capacity: Room) -> None:
        self._settings = settings
        self._capacity = capacity
        self._prefetch = min(capacity.count, _MAX_PREFETCH)
        self.max_hold_seconds = _MAX_HOLD_SECONDS
        self._wakeup = Wakeup()
        self._session: Session | None = None
        self._connect_at = -NEVER
        self._gather_at = NEVER
        self._rejected: list[Held] = []
        self.outage: OutageError | None = None
        self.depth: QueueDepth | None = None

    @property
    def can_reject(self) -> bool:
        """Whether a reject is safe. Without a dead-letter exchange, RabbitMQ drops the message.

        AMQP does not tell a client whether a queue has such an exchange.
        """
        is_found = self._session is not None and self._session.has_dead_letters
        return is_found or self._settings.when_full == "reject"

    def fileno(self) -> int:
        return self._wakeup.fileno()

    def wake_at(self) -> float:
        if not (session := self._session):
            return self._connect_at
        return min(self._gather_at, NEVER if session.holds_acks else session.acks.due_at())

    def step(self, now: float, room: Room, *, taking: bool) -> Arrivals:
        self._wakeup.clear()
        if not self._session and now >= self._connect_at:
            self._session = Session(self._settings, self._prefetch, self._wakeup.set)
        if not (session := self._session):
            return Arrivals()
        if session.link.has_ended():
            self.outage = session.link.error()
            self.depth = None
            if timeout := _TIMED_OUT.search(session.link.cause):
                self._learn_from_timeout(session, int(timeout[1]) / 1000)
            self._session = None
            self._connect_at = now + BACKOFF_AFTER_FAULT
            return Arrivals(is_fresh_start=True)
        arrived = session.take(room.bytes)
        if depth := session.depth:
            self._watch(session, depth, now)
            self._start_or_pause(session, room, now, taking=taking)
            has_timed_out = now - session.pausing_since > _PAUSE_TIMEOUT
            if has_timed_out or self._can_cancel_safely(session, depth):
                session.cancel()
            self._send_acks(session, now)
        is_active = arrived or session.pausing_since < NEVER
        self._gather_at = now + _GATHER_INTERVAL if is_active else NEVER
        return Arrivals(arrived)

    def ack(self, messages: Sequence[Held], now: float) -> None:
        if session := self._session:
            session.acks.finish([message.tag for message in messages], now)
            self._send_acks(session, now)

    def reject(self, messages: Sequence[Held], now: float) -> None:
        if session := self._session:
            tags = [message.tag for message in messages]
            session.link.call(partial(_reject, tags))
            session.acks.note_rejected(tags)
            self._rejected += messages

    def take_rejected(self) -> list[Held]:
        rejected = self._rejected
        self._rejected = []
        return rejected

    def is_quiet(self) -> bool:
        if not (session := self._session):
            return True
        return not (session.is_consuming or session.is_cancelling or session.has_arrivals())

    def close(self) -> None:
        if session := self._session:
            session.take(NEVER)
            session.pausing_since = NEVER
            session.is_cancelling = False
            self._send_acks(session, NEVER)
            time.sleep(max(0, session.acked_at + _ACK_GRACE_SECONDS - time.monotonic()))
            session.link.close()
            session.link.has_ended(_CLOSE_TIMEOUT)

    def _learn_from_timeout(self, session: Session, seconds: float) -> None:
        self.max_hold_seconds = min(_MAX_HOLD_SECONDS, seconds / 4)
        # Messages beyond the byte limit wait unread in the socket, where they cannot be acked in
        # time. So the prefetch is lowered to the number of average messages that fit.
        fitting = self._capacity.bytes * session.delivered // max(1, session.delivered_bytes)
        self._prefetch = max(1, min(self._prefetch, fitting or self._prefetch))

    def _watch(self, session: Session, depth: QueueDepth, now: float) -> None:
        """Polls the queue's depth and the dead-letter queue, and notices a silent broker."""
        dead_letters = self._settings.dead_letter_queue
        if dead_letters and now >= session.dead_letters_asked_at + _DEAD_LETTERS_INTERVAL:
            session.ask_for_dead_letters(dead_letters, now)
        is_answered = depth.at == session.asked_at
        if is_answered and now >= min(session.asked_at + DEPTH_INTERVAL, session.pausing_since):
            session.ask(now)
        silence = now - max(session.heard_at, session.asked_at)
        is_silent = not is_answered and silence > SILENCE_TIMEOUT
        self.outage = OutageError(f"{session.link.name} does not answer") if is_silent else None
        self.depth = depth

    def _start_or_pause(self, session: Session, room: Room, now: float, *, taking: bool) -> None:
        is_pausing = session.is_consuming and not taking
        session.pausing_since = min(session.pausing_since, now) if is_pausing else NEVER
        # A new consumer gets a whole prefetch of its own, on top of what the cancelled consumer
        # holds.
        has_room = room.count >= self._capacity.count - self._prefetch // 2
        if taking and has_room and not (session.is_consuming or session.is_cancelling):
            session.start()

    def _can_cancel_safely(self, session: Session, depth: QueueDepth) -> bool:
        """Returns whether the consumer is pausing and the queue will send it nothing more."""
        is_used_up = session.delivered - session.acks.settled_count >= self._prefetch
        is_empty = depth.at >= session.pausing_since and not depth.backlog
        return session.pausing_since < NEVER and (is_used_up or is_empty)

    def _send_acks(self, session: Session, now: float) -> None:
        if session.holds_acks:
            return
        last, late = session.acks.take(now)
        if last or late:
            session.acked_at = time.monotonic()
            session.link.call(partial(_ack, last, late))


def _ack(last: int, late: list[int], channel: Channel) -> None:
    if last:
        channel.basic_ack(last, multiple=True)
    for tag in late:
        channel.basic_ack(tag)


def _reject(tags: list[int], channel: Channel) -> None:
    for tag in tags:
        channel.basic_reject(tag, requeue=False)
