"""Runs blocking calls on threads, so that none can hold a loop up."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """For a call with no timeout of its own, such as a name lookup. No exit waits for it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, call: Callable[[], T]) -> T:
    """Past that time, the call is abandoned."""
    future = in_background(call)
    if not wait([future], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} s")
    return future.result()


class Wakeup:
    """How a thread wakes a loop: it is readable from `set` until `clear`."""

    def __init__(self) -> None:
        self._fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def fileno(self) -> int:
        return self._fd

    def set(self) -> None:
        os.eventfd_write(self._fd, 1)

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._fd)


class Threads(Generic[T]):
    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count)
        self._ended: deque[Future[T]] = deque()
        self._wakeup = Wakeup()

    def fileno(self) -> int:
        """Readable when a call has ended."""
        return self._wakeup.fileno()

    def start(self, call: Callable[[], T]) -> Future[T]:
        future = self._pool.submit(call)
        future.add_done_callback(self._note_end)
        return future

    def run(self, call: Callable[[], None]) -> None:
        """Waits for the call, which runs after those that were started before it."""
        self._pool.submit(call).result()

    def ended(self) -> list[Future[T]]:
        self._wakeup.clear()
        return [self._ended.popleft() for _ in range(len(self._ended))]

    def _note_end(self, future: Future[T]) -> None:
        self._ended.append(future)
        self._wakeup.set()
