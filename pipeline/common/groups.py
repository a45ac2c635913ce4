"""Splits items into groups."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Keeps the items' order. Unlike itertools.groupby, it does not need them sorted."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def in_groups(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Stands in for itertools.batched, which Python 3.11 lacks."""
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group


def in_sized_groups(
    sized: Iterable[tuple[T, int]], *, max_count: int, max_bytes: int
) -> Iterator[list[T]]:
    """Takes (item, bytes) pairs, and yields groups of items that keep both limits.

    An item that is larger than `max_bytes` makes a group by itself.
    """
    group: list[T] = []
    total = 0
    for item, size in sized:
        if group and (len(group) == max_count or total + size > max_bytes):
            yield group
            group = []
            total = 0
        group.append(item)
        total += size
    if group:
        yield group


def pop_group(queue: deque[T], max_count: int) -> list[T]:
    """Removes up to `max_count` items from the front of the queue, and returns them."""
    return [queue.popleft() for _ in range(min(max_count, len(queue)))]
