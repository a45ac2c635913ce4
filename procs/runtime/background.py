"""Threads whose work turns into messages for a stage's loop."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from pipeline.common.threads import Wakeup


class Background(Protocol):
    """Each `thread` is any name. The work that is given to one thread runs in order."""

    def start(self, thread: Hashable, work: Callable[[], Iterable[object]]) -> None:
        """Each item that `work` yields is a message."""

    def collect(self) -> list[object]:
        """Returns the messages so far. Raises whatever any work has raised."""

    def run(self, thread: Hashable, work: Callable[[], None]) -> None:
        """Runs `work`, and waits for it."""

    def fileno(self) -> int:
        """Returns a descriptor that is readable when there is something to collect."""


class BackgroundThreads:
    """A thread is not started until it has work."""

    def __init__(self) -> None:
        self._pools: dict[Hashable, ThreadPoolExecutor] = {}
        self._messages: deque[object] = deque()
        self._error: BaseException | None = None
        self._wakeup = Wakeup()

    def start(self, thread: Hashable, work: Callable[[], Iterable[object]]) -> None:
        self._pool(thread).submit(self._run, work)

    def collect(self) -> list[object]:
        if self._pools:
            self._wakeup.clear()
        if self._error:
            raise self._error
        return [self._messages.popleft() for _ in range(len(self._messages))]

    def run(self, thread: Hashable, work: Callable[[], None]) -> None:
        self._pool(thread).submit(work).result()

    def fileno(self) -> int:
        return self._wakeup.fileno()

    def _pool(self, thread: Hashable) -> ThreadPoolExecutor:
        if thread not in self._pools:
            self._pools[thread] = ThreadPoolExecutor(1)
        return self._pools[thread]

    def _run(self, work: Callable[[], Iterable[object]]) -> None:
        try:
            for message in work():
                self._messages.append(message)
                self._wakeup.set()
        except BaseException as error:
            self._error = error
            self._wakeup.set()
