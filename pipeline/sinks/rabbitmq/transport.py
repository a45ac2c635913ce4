"""Publishes many events at once on one channel. Each counts once RabbitMQ has confirmed it."""

import re
from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import pika
from msgspec import Struct
from pika.channel import Channel

from pipeline.clients.amqp import Link
from pipeline.common.threads import Wakeup
from pipeline.events.envelope import topic_of
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import TIMED_OUT, Sent

_CONFIRMED = Result(Outcome.ACCEPTED, "confirmed")
_NACKED = Result(Outcome.FAILED, "RabbitMQ refused it; a queue may be full or without a leader")
_UNROUTABLE = Result(Outcome.FAILED, "unroutable: no queue is bound for its routing key")
_TOO_LARGE = re.compile(r"is larger than .*max size (\d+)")
_PERSISTENT = 2


class _Send(Struct, eq=False):
    batch: list[Event]
    deadline: float
    is_on_kept_link: bool  # Then it is made again on a new one, if it gets no answer.


class _Session:
    """One link. Its private methods run on the link's thread."""

    def __init__(self, owner: "RabbitTransport") -> None:
        self._owner = owner
        self._unsent: deque[_Send] = deque()
        self._unconfirmed: dict[int, _Send] = {}  # by the channel's count of messages
        self._returned: deque[str] = deque()  # in the order that their confirms follow
        self._published = 0
        self.has_answered = False
        self.link = Link(owner.url, owner.ca_file, "sinks[]", self._open, owner.wakeup.set)

    def publish(self, sends: list[_Send]) -> None:
        self._unsent += sends
        self.link.call(self._publish)

    def _open(self, channel: Channel) -> None:
        channel.add_on_return_callback(self._note_return)
        channel.confirm_delivery(self._note_confirm)
        self._publish(channel)

    def _publish(self, channel: Channel) -> None:
        exchange, routing_key = self._owner.exchange, self._owner.routing_key
        while self._unsent:
            send = self._unsent.popleft()
            (event,) = send.batch
            self._published += 1
            self._unconfirmed[self._published] = send
            key = topic_of(event.body) if routing_key is None else routing_key
            properties = pika.BasicProperties(
                "application/json", delivery_mode=_PERSISTENT, message_id=event.id
            )
            channel.basic_publish(exchange, key, event.body, properties, mandatory=True)

    def _note_return(self, _channel: Channel, _method: object, properties: Any, _: bytes) -> None:
        self._returned.append(properties.message_id)

    def _note_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        result = _CONFIRMED if isinstance(frame.method, pika.spec.Basic.Ack) else _NACKED
        earlier = takewhile(lambda tag: tag <= last, self._unconfirmed)
        for tag in list(earlier) if frame.method.multiple else [last]:
            send = self._unconfirmed.pop(tag)
            if is_returned := (event_id := send.batch[0].id) in self._returned:
                self._returned.remove(event_id)
            self._owner.answers.append((send, _UNROUTABLE if is_returned else result))
        self.has_answered = True
        self._owner.wakeup.set()


class RabbitTransport:
    def __init__(
        self, url: str, ca_file: str, exchange: str, routing_key: str | None, timeout: float
    ) -> None:
        self.url, self.ca_file, self._timeout = url, ca_file, timeout
        self.exchange, self.routing_key = exchange, routing_key
        self.wakeup = Wakeup()
        self.answers: deque[tuple[_Send, Result]] = deque()
        self._session: _Session | None = None
        self._open: dict[_Send, None] = {}  # in order of deadline
        self._is_used = False

    def fileno(self) -> int:
        return self.wakeup.fileno()

    def wake_at(self) -> float:
        return next((send.deadline for send in self._open), NEVER)

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        if batches:
            session = self._session = self._session or _Session(self)
            deadline, is_kept = now + self._timeout, session.has_answered
            sends = [_Send(batch, deadline, is_kept) for batch in batches]
            self._open.update(dict.fromkeys(sends))
            self._is_used = True
            session.publish(sends)

    def collect(self, now: float) -> list[Sent]:
        self.wakeup.clear()
        session, sent = self._session, []
        has_ended = session is not None and session.link.has_ended()
        while self.answers:
            send, result = self.answers.popleft()
            if send in self._open:
                del self._open[send]
                sent.append((send.batch, result))
        if session and (has_ended or self.wake_at() <= now):
            sent += self._give_up(session, now, has_ended=has_ended)
        return sent

    def close_idle(self) -> None:
        if self._session and not (self._is_used or self._open):
            self._session.link.close()
            self._session = None
        self._is_used = False

    def _give_up(self, session: _Session, now: float, *, has_ended: bool) -> list[Sent]:
        """Ends every open send, or starts it again if the failure says nothing about it."""
        sends, self._open, self._session = list(self._open), {}, None
        session.link.close()
        cause = session.link.cause if has_ended else ""
        too_large = _TOO_LARGE.search(cause)
        sent, again = [], []
        for send in sends:
            if too_large and len(send.batch[0].body) > int(too_large[1]):
                sent.append((send.batch, Result(Outcome.TOO_LARGE, cause)))
            elif too_large or (send.is_on_kept_link and not session.link.code):
                again.append(send.batch)
            else:
                sent.append((send.batch, Result(Outcome.FAILED, cause) if cause else TIMED_OUT))
        self.start(again, now)
        return sent
