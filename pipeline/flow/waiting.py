"""The events that wait in an outbox, in the order in which they will be sent."""

import heapq
from collections import Counter, deque
from collections.abc import Callable
from itertools import filterfalse

from msgspec.structs import replace

from pipeline.flow.batching import BatchQueue, Triggers
from pipeline.flow.work import Event


class OneMessage(list[Event]):
    """A batch that a sink gets as a single message, as it does a digest. It is never split."""


def remove_from(batches: deque[list[Event]], test: Callable[[Event], bool]) -> list[Event]:
    """Removes and returns the events that pass the test, and drops the batches left empty."""
    removed = [event for batch in batches for event in batch if test(event)]
    for _ in range(len(batches)):
        batch = batches.popleft()
        batch[:] = filterfalse(test, batch)
        if batch:
            batches.append(batch)
    return removed


class Waiting:
    def __init__(self, triggers: Triggers) -> None:
        self._batch_lines = triggers.items
        at_once = replace(triggers, timeout=0)
        # These are sent as they are: digests, and the halves of batches that the sink refused.
        self.batches: deque[list[Event]] = deque()
        self._urgent_retries = BatchQueue[Event](at_once)
        self.urgent = BatchQueue[Event](at_once)
        self._retries = BatchQueue[Event](at_once)
        self.fresh = BatchQueue[Event](triggers)
        self._queues = self._urgent_retries, self.urgent, self._retries, self.fresh

    def add(
        self, fresh: list[Event], retries: list[Event], now: float, *, by_urgency: bool
    ) -> None:
        for events, usual, urgent in (
            (fresh, self.fresh, self.urgent),
            (retries, self._retries, self._urgent_retries),
        ):
            if by_urgency and (first := [event for event in events if event.ref.is_urgent]):
                urgent.extend(first, now)
                usual.extend([event for event in events if not event.ref.is_urgent], now)
            else:
                usual.extend(events, now)

    def has_due(self, now: float) -> bool:
        return bool(self.batches) or any(queue.due_at() <= now for queue in self._queues)

    def take(self, count: int, room: int, now: float) -> list[list[Event]]:
        """Returns up to `count` batches of one event, or one batch of at most `room` events."""
        if self.batches:
            return [self.batches.popleft()]
        if self._batch_lines > 1:
            return [next(queue for queue in self._queues if queue.due_at() <= now).take(now, room)]
        events: list[Event] = []
        for queue in self._queues:
            events += queue.take_singly(count - len(events)) if queue.items else ()
        return [[event] for event in events]

    def take_newest(self, count: int) -> list[Event]:
        """Removes and returns the newest events that are not retries. It takes alerts last."""
        events: list[Event] = []
        for queue in (self.fresh, self.urgent):
            events += [queue.remove(-1) for _ in range(min(count - len(events), len(queue)))]
        return events

    def take_evenly(self, count: int) -> list[Event]:
        """Works like `take_newest`, but takes from the partitions that have the most events here.

        Each partition has only a part of the window, and would stop if its events filled that.
        """
        held = Counter([event.ref.partition for queue in self._queues for event in queue.items])
        fresh = Counter([event.ref.partition for event in self.fresh.items])
        heap = [(-held[partition], partition) for partition in fresh]
        heapq.heapify(heap)
        kept = dict(fresh)
        for _ in range(min(count, len(self.fresh))):
            negative_count, partition = heapq.heappop(heap)
            kept[partition] -= 1
            if kept[partition]:
                heapq.heappush(heap, (negative_count + 1, partition))

        def is_past_its_part(event: Event) -> bool:
            kept[event.ref.partition] -= 1
            return kept[event.ref.partition] < 0

        events = self.fresh.remove_all(is_past_its_part)
        return events + self.take_newest(count - len(events))

    def take_least_tried(self, now: float) -> list[Event]:
        """Removes and returns the newest retry with the fewest tries. It takes alerts last."""
        while self.batches:
            self._retries.extend(self.batches.popleft(), now)
        retries = self._retries or self._urgent_retries
        ranks = [(event.ref.tries, -index) for index, event in enumerate(retries.items)]
        return [retries.remove(-min(ranks)[1])] if ranks else []

    def remove(self, test: Callable[[Event], bool]) -> list[Event]:
        removed = remove_from(self.batches, test)
        return removed + [event for queue in self._queues for event in queue.remove_all(test)]

    def clear(self) -> list[Event]:
        events = [event for batch in self.batches for event in batch]
        self.batches.clear()
        return events + [event for queue in self._queues for event in queue.clear()]
