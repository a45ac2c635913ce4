"""Batches items by count, bytes, age or idle time, for both the batcher and the sinks."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from itertools import compress, repeat
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from pipeline.flow import NEVER


class Sized(Protocol):
    size: int


T = TypeVar("T", bound=Sized)


class Triggers(Struct, frozen=True):
    items: int
    bytes: int
    timeout: float
    idle_timeout: float  # An idle timeout of 0 is off.


class BatchQueue(Generic[T]):
    def __init__(self, triggers: Triggers) -> None:
        self._triggers = triggers
        self.items: deque[T] = deque()
        self.bytes = 0
        self._arrivals: deque[float] = deque()
        self._flushed = 0  # This many items at the head are due at once, since `flush` was called.

    def __len__(self) -> int:
        return len(self.items)

    @property
    def is_full(self) -> bool:
        return len(self.items) >= self._triggers.items or self.bytes >= self._triggers.bytes

    def extend(self, items: Sequence[T], now: float) -> None:
        self.items.extend(items)
        self._arrivals.extend(repeat(now, len(items)))
        self.bytes += sum([item.size for item in items])

    def flush(self) -> None:
        self._flushed = len(self.items)

    def oldest_arrival(self) -> float:
        return self._arrivals[0] if self._arrivals else NEVER

    def due_at(self) -> float:
        if not self.items:
            return NEVER
        triggers = self._triggers
        if self._flushed or self.is_full:
            return -NEVER
        idle = self._arrivals[-1] + (triggers.idle_timeout or NEVER)
        return min(self._arrivals[0] + triggers.timeout, idle)

    def take(self, now: float, max_count: int = sys.maxsize) -> list[T]:
        """Returns the next batch if one is due. An item over the byte limit goes by itself."""
        if self.due_at() > now:
            return []
        items = self.items
        limit = self._triggers.bytes
        if len(items) <= min(self._triggers.items, max_count) and self.bytes <= limit:
            return self.clear()
        batch = [items.popleft()]
        self._arrivals.popleft()
        size = batch[0].size
        for _ in range(min(self._triggers.items - 1, max_count - 1, len(items))):
            if size + items[0].size > limit:
                break
            size += items[0].size
            batch.append(items.popleft())
            self._arrivals.popleft()
        self.bytes -= size
        if self._flushed:
            self._flushed = max(0, self._flushed - len(batch))
        return batch

    def take_singly(self, max_count: int) -> list[T]:
        """Returns items that are each a batch of one. It is much faster than repeated `take`."""
        count = min(max_count, len(self.items))
        taken = [self.items.popleft() for _ in range(count)]
        for _ in taken:
            self._arrivals.popleft()
        self.bytes -= sum([item.size for item in taken])
        self._flushed = max(0, self._flushed - count)
        return taken

    def remove(self, index: int) -> T:
        item = self.items[index]
        if index % len(self.items) < self._flushed:
            self._flushed -= 1
        del self.items[index], self._arrivals[index]
        self.bytes -= item.size
        return item

    def remove_all(self, test: Callable[[T], bool]) -> list[T]:
        """Tests the items in order, and returns those that pass, newest first."""
        are_kept = [not test(item) for item in self.items]
        removed = [item for item, is_kept in zip(self.items, are_kept, strict=True) if not is_kept]
        if removed:
            self.items = deque(compress(self.items, are_kept))
            self._arrivals = deque(compress(self._arrivals, are_kept))
            self.bytes -= sum([item.size for item in removed])
            self._flushed = sum(are_kept[: self._flushed])
        return removed[::-1]

    def clear(self) -> list[T]:
        items = list(self.items)
        self.items.clear()
        self._arrivals.clear()
        self.bytes = 0
        self._flushed = 0
        return items
