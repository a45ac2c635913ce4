"""A consumer's connection to RabbitMQ, which runs on a thread of its own."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pika.channel import Channel
from pika.exceptions import ChannelClosedByBroker

from pipeline.clients.amqp import Link
from pipeline.flow import NEVER
from pipeline.flow.acks import Acks
from pipeline.flow.relay import Held
from pipeline.sources.interface import (
    QueueDepth,
)
from pipeline.sources.keys import SourceKeys


class Session:
    """One connection, and what has arrived over it. The private methods run on its thread."""

    def __init__(self, settings: SourceKeys, prefetch: int, wake: Callable[[], None]) -> None:
        self._queue = settings.queue
        self._prefetch = prefetch
        self._wake = wake
        self._has_room = threading.Condition()
        self._arrived: list[Held] = []
        self._bytes_left = 0.0
        self._should_wake = True
        self._consumer_tag = ""
        self.depth: QueueDepth | None = None
        self.has_dead_letters = False
        self.dead_letters_asked_at = -NEVER
        self.acks = Acks()
        self.delivered = 0
        self.delivered_bytes = 0
        self.pausing_since = NEVER
        self.acked_at = -NEVER
        self.is_consuming = False
        self.is_cancelling = False
        self.asked_at = time.monotonic()
        self.heard_at = self.asked_at
        self.link = Link(settings.url, settings.ca_file, "source", self._open, wake)

    def take(self, room_bytes: float) -> list[Held]:
        """Returns the messages that have arrived, and counts them against `room_bytes`."""
        with self._has_room:
            arrived = self._arrived
            self._arrived = []
            self._bytes_left = room_bytes - sum([len(message.body) for message in arrived])
            self._should_wake = not arrived
            # logmq has stopped reading the socket, so the silence is not the broker's fault.
            if self._bytes_left <= 0:
                self.heard_at = time.monotonic()
            self._has_room.notify()
        return arrived

    @property
    def holds_acks(self) -> bool:
        """Whether acks must wait, because the consumer is pausing.

        Acks wait until RabbitMQ has answered the cancel, since pika lets an ack overtake a cancel.
        """
        return self.pausing_since < NEVER or self.is_cancelling

    def has_arrivals(self) -> bool:
        return bool(self._arrived)

    def ask(self, now: float) -> None:
        self.asked_at = now
        self.link.call(self._ask)

    def ask_for_dead_letters(self, queue: str, now: float) -> None:
        self.dead_letters_asked_at = now
        self.link.call(partial(self._look_for, queue))

    def start(self) -> None:
        self.is_consuming = True
        self.link.call(self._start)

    def cancel(self) -> None:
        self.is_consuming = False
        self.is_cancelling = True
        self.pausing_since = NEVER
        self.link.call(lambda channel: channel.basic_cancel(self._consumer_tag, self._note_cancel))

    def _open(self, channel: Channel) -> None:
        channel.add_on_cancel_callback(lambda _: self.link.close("it cancelled the consumer"))
        channel.basic_qos(prefetch_count=self._prefetch)
        self._ask(channel)

    def _ask(self, channel: Channel) -> None:
        channel.queue_declare(self._queue, passive=True, callback=self._note_depth)

    def _note_depth(self, reply: Any) -> None:
        is_first = self.depth is None
        self.heard_at = time.monotonic()
        counts = reply.method
        self.depth = QueueDepth(counts.message_count, counts.consumer_count, at=self.asked_at)
        if is_first:
            self._wake()

    def _look_for(self, queue: str, channel: Channel) -> None:
        """Checks that a queue exists, on a side channel, which RabbitMQ closes if it does not."""

        def note_found(_: object) -> None:
            self.has_dead_letters = True
            side.close()

        def note_closed(_: object, reason: BaseException) -> None:
            self.has_dead_letters &= not isinstance(reason, ChannelClosedByBroker)

        side = channel.connection.channel(
            on_open_callback=lambda _: side.queue_declare(queue, passive=True, callback=note_found)
        )
        side.add_on_close_callback(note_closed)

    def _start(self, channel: Channel) -> None:
        self._consumer_tag = channel.basic_consume(self._queue, self._deliver)

    def _note_cancel(self, _: object) -> None:
        self.is_cancelling = False
        self._wake()

    def _deliver(self, _channel: Channel, method: Any, _properties: object, body: bytes) -> None:
        with self._has_room:
            self._arrived.append(Held(method.delivery_tag, body))
            self._bytes_left -= len(body)
            self.delivered_bytes += len(body)
            self.delivered = method.delivery_tag
            self.heard_at = time.monotonic()
            if self._should_wake:
                self._should_wake = False
                self._wake()
            # The prefetch count cannot limit bytes, so this thread stops reading until there is
            # room.
            while self._bytes_left <= 0:
                self._has_room.wait()
