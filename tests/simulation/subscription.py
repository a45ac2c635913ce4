"""A stand-in for a queue as Pub/Sub keeps one: it has leases, no order and no counts."""

from math import inf

from pipeline.flow.relay import Held
from pipeline.sources.interface import Arrivals, QueueDepth
from tests.simulation.services import Consumer, Queue

_LEASE_SECONDS = 5


class Subscription(Queue):
    def __init__(self, scheduler, has_dead_letters):
        super().__init__(scheduler, has_dead_letters, max_hold_seconds=inf)
        # By a message's number, this is the consumer whose lease is in force. It may be dead.
        self.lessees = {}

    @property
    def is_empty(self):
        return super().is_empty and not self.lessees

    def new_consumer(self, process):
        return _Subscriber(self, process)

    def lease(self, consumer, max_count):
        numbers = self._scheduler.random.sample(self.ready, min(max_count, len(self.ready)))
        for number in numbers:
            self.ready.remove(number)
            self.lessees[number] = consumer
        return numbers

    def end_leases(self, consumer):
        numbers = [number for number, lessee in self.lessees.items() if lessee is consumer]
        for number in numbers:
            del self.lessees[number]
        self.has_reordered |= bool(numbers)
        self.requeue(numbers)


class _Subscriber(Consumer):
    """It is not told when its leases lapse, so another node may get the messages that it holds."""

    def step(self, now, room, taking):
        can_take = taking and room.count > 0 and room.bytes > 0
        numbers = self._queue.lease(self, room.count) if can_take else []
        if can_take and not numbers:
            self.depth = QueueDepth(0, held=len(self.held), at=now, is_counted=False)
        new = [number for number in numbers if number not in self.held]
        self.held.update(new)
        return Arrivals([Held(number, self._queue.bodies[number]) for number in new])

    def cut_off(self):
        self._queue.end_leases(self)

    def close(self):
        if self in self._queue.consumers:
            self._queue.consumers.remove(self)
            self.process.scheduler.after(_LEASE_SECONDS, self.cut_off)

    def _release(self, messages, verb):
        """An ack after the lease has lapsed is ignored, as it is with exactly-once delivery."""
        for message in super()._release(messages, verb):
            if self._queue.lessees.get(message.tag) is self:
                del self._queue.lessees[message.tag]
        return messages
