"""A thread whose work turns into messages for a stage's loop."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from pipeline.common.threads import Wakeup


class Background(Protocol):
    def start(self, work: Callable[[], Iterable[object]]) -> None:
        """Runs `work` after what was started before. Each item that it yields is a message."""

    def collect(self) -> list[object]:
        """Returns the messages so far. Raises whatever the work has raised."""

    def run(self, work: Callable[[], None]) -> None:
        """Runs `work` after what was started before, and waits for it."""

    def fileno(self) -> int:
        """Returns a descriptor that is readable when there is something to collect."""


class BackgroundThread:
    """The thread is not started until it has work."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._messages: deque[object] = deque()
        self._error: BaseException | None = None
        self._wakeup = Wakeup()

    def start(self, work: Callable[[], Iterable[object]]) -> None:
        self._pool.submit(self._run, work)

    def collect(self) -> list[object]:
        self._wakeup.clear()
        if self._error:
            raise self._error
        return [self._messages.popleft() for _ in range(len(self._messages))]

    def run(self, work: Callable[[], None]) -> None:
        self._pool.submit(work).result()

    def fileno(self) -> int:
        return self._wakeup.fileno()

    def _run(self, work: Callable[[], Iterable[object]]) -> None:
        try:
            for message in work():
                self._messages.append(message)
                self._wakeup.set()
        except BaseException as error:
            self._error = error
            self._wakeup.set()
