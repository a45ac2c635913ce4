"""Lets batches that wait for the store share a commit."""

import threading
from typing import Generic, TypeVar

T = TypeVar("T")


class Commits(Generic[T]):
    """A commit is a list of batches. One thread adds to it, until another begins to write it."""

    def __init__(self, most_batches: int) -> None:
        self._most = most_batches
        self._lock = threading.Lock()
        self._open: list[T] = []

    def add(self, batch: T) -> list[T] | None:
        """Returns a new commit, unless the batch could join the last."""
        with self._lock:
            if 0 < len(self._open) < self._most:
                self._open.append(batch)
                return None
            self._open = [batch]
            return self._open

    def begin(self, commit: list[T]) -> None:
        with self._lock:
            if commit is self._open:
                self._open = []
