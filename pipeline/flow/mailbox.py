"""Carries results from worker threads to a loop that waits on file descriptors."""

import contextlib
import os
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class Mailbox(Generic[T]):
    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def fileno(self) -> int:
        return self._bell

    def put(self, item: T) -> None:
        self._items.append(item)
        os.eventfd_write(self._bell, 1)

    def drain(self) -> list[T]:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._bell)
        return [self._items.popleft() for _ in range(len(self._items))]
