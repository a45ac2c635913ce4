"""Publishes on one connection to RabbitMQ, and gathers the publisher confirms."""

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
_NACKED = Result(
    Outcome.FAILED, "RabbitMQ refused the event; a queue may be full or have no leader"
)
_UNROUTABLE = Result(Outcome.FAILED, "unroutable: no queue is bound for its routing key")
_PERSISTENT = 2


class Message(Struct, eq=False):
    event: Event
    routing_key: str
    size: int


class Session:
    """Publishes messages, and puts the result of each in `answers`.

    The private methods run on the link's thread.
    """

    def __init__(self, url: str, ca_file: str, exchange: str, wake: Callable[[], None]) -> None:
        self._exchange = exchange
        self._wake = wake
        self._unsent: deque[Message] = deque()
        self._unconfirmed_by_tag: dict[int, Message] = {}
        # RabbitMQ returns an unroutable message first, and then confirms it like any other.
        self._returned_ids: deque[str] = deque()
        self._last_delivery_tag = 0
        self.answers: deque[tuple[Message, Result]] = deque()
        self.has_answered = False
        self.link = Link(url, ca_file, "sinks[]", on_open=self._open, on_end=wake, on_alarm=wake)

    def publish(self, messages: list[Message]) -> None:
        self._unsent += messages
        self.link.call(self._publish)

    def has_ended(self) -> bool:
        try:
            return self.link.has_ended()
        except Exception:  # pika raised, which ended the link. The error is in `link.cause`.
            return True

    def _open(self, channel: Channel) -> None:
        channel.add_on_return_callback(self._note_return)
        channel.confirm_delivery(self._note_confirm)
        self._publish(channel)

    def _publish(self, channel: Channel) -> None:
        while self._unsent:
            message = self._unsent.popleft()
            self._last_delivery_tag += 1
            self._unconfirmed_by_tag[self._last_delivery_tag] = message
            event = message.event
            key = message.routing_key
            properties = pika.BasicProperties(
                "application/json", delivery_mode=_PERSISTENT, message_id=event.id
            )
            channel.basic_publish(self._exchange, key, event.body, properties, mandatory=True)

    def _note_return(self, _channel: Channel, _method: object, properties: Any, _: bytes) -> None:
        self._returned_ids.append(properties.message_id)

    def _note_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        result = CONFIRMED if isinstance(frame.method, pika.spec.Basic.Ack) else _NACKED
        earlier = takewhile(lambda tag: tag <= last, self._unconfirmed_by_tag)
        for tag in list(earlier) if frame.method.multiple else [last]:
            message = self._unconfirmed_by_tag.pop(tag)
            is_returned = message.event.id in self._returned_ids
            if is_returned:
                self._returned_ids.remove(message.event.id)
            self.answers.append((message, _UNROUTABLE if is_returned else result))
        self.has_answered = True
        self._wake()
