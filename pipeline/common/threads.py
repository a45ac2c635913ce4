"""Runs blocking calls on threads, so that they cannot stall an event loop."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """Starts a call on a daemon thread, so the process can exit even if the call hangs.

    This suits a call that has no timeout of its own, such as a name lookup.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def within(seconds: float, call: Callable[[], T]) -> T:
    """Returns the call's result, or raises TimeoutError and leaves the call running."""
    future = in_background(call)
    if not wait([future], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} s")
    return future.result()


class Wakeup:
    """A descriptor that lets a thread wake an event loop. It is readable from `set` to `clear`."""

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
    """A thread pool whose finished calls an event loop can poll for."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count)
        self._ended: deque[Future[T]] = deque()
        self._wakeup = Wakeup()

    def fileno(self) -> int:
        """Returns a descriptor that is readable when a call has ended."""
        return self._wakeup.fileno()

    def start(self, call: Callable[[], T]) -> Future[T]:
        future = self._pool.submit(call)
        future.add_done_callback(self._note_end)
        return future

    def run(self, call: Callable[[], None]) -> None:
        """Queues a call behind those already started, and waits for it."""
        self._pool.submit(call).result()

    def ended(self) -> list[Future[T]]:
        """Returns the futures that have finished since the last call."""
        self._wakeup.clear()
        return [self._ended.popleft() for _ in range(len(self._ended))]

    def _note_end(self, future: Future[T]) -> None:
        self._ended.append(future)
        self._wakeup.set()
