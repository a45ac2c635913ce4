"""Publishes on one link, and gathers RabbitMQ's answers."""

from collections import deque
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import pika
from msgspec import Struct
from pika.channel import Channel

from pipeline.clients.amqp import Link
from pipeline.flow.work import Event, Outcome, Result

CONFIRMED = Result(Outcome.ACCEPTED, "confirmed")
_NACKED = Result(Outcome.FAILED, "RabbitMQ refused it; a queue may be full or without a leader")
_UNROUTABLE = Result(Outcome.FAILED, "unroutable: no queue is bound for its routing key")
_PERSISTENT = 2


class Message(Struct, eq=False):
    event: Event
    routing_key: str
    size: int


class Session:
    """Its private methods run on the link's thread."""

    def __init__(self, url: str, ca_file: str, exchange: str, wake: Callable[[], None]) -> None:
        self._exchange = exchange
        self._wake = wake
        self._unsent: deque[Message] = deque()
        self._unconfirmed: dict[int, Message] = {}  # by the channel's count of messages
        self._returned: deque[str] = deque()  # in the order that their confirms follow
        self._published = 0
        self.answers: deque[tuple[Message, Result]] = deque()
        self.has_answered = False
        self.link = Link(url, ca_file, "sinks[]", self._open, wake, wake)

    def publish(self, messages: list[Message]) -> None:
        self._unsent += messages
        self.link.call(self._publish)

    def has_ended(self) -> bool:
        try:
            return self.link.has_ended()
        except Exception:  # An error of pika's has ended it, and is the link's `cause`.
            return True

    def _open(self, channel: Channel) -> None:
        channel.add_on_return_callback(self._note_return)
        channel.confirm_delivery(self._note_confirm)
        self._publish(channel)

    def _publish(self, channel: Channel) -> None:
        while self._unsent:
            message = self._unsent.popleft()
            self._published += 1
            self._unconfirmed[self._published] = message
            event = message.event
            key = message.routing_key
            properties = pika.BasicProperties(
                "application/json", delivery_mode=_PERSISTENT, message_id=event.id
            )
            channel.basic_publish(self._exchange, key, event.body, properties, mandatory=True)

    def _note_return(self, _channel: Channel, _method: object, properties: Any, _: bytes) -> None:
        self._returned.append(properties.message_id)

    def _note_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        result = CONFIRMED if isinstance(frame.method, pika.spec.Basic.Ack) else _NACKED
        earlier = takewhile(lambda tag: tag <= last, self._unconfirmed)
        for tag in list(earlier) if frame.method.multiple else [last]:
            message = self._unconfirmed.pop(tag)
            if is_returned := (event_id := message.event.id) in self._returned:
                self._returned.remove(event_id)
            self.answers.append((message, _UNROUTABLE if is_returned else result))
        self.has_answered = True
        self._wake()
