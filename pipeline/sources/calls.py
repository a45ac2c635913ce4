"""Runs a consumer's calls on threads, and keeps the latest error of each kind of call."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pipeline.common.threads import Threads
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.sources.interface import BACKOFF_AFTER_FAULT

T = TypeVar("T")

# An error is forgotten this long after its backoff ends. If no call of that kind was made by then,
# the consumer no longer needs to make one.
_ERROR_TTL = 5.0


class Calls:
    def __init__(self, threads: int) -> None:
        self._threads = Threads[Callable[[], None]](threads)
        self._paused_until: defaultdict[str, float] = defaultdict(lambda: -NEVER)
        self.open = Counter[str]()
        self.errors: dict[str, OutageError] = {}
        self.unanswered_since = NEVER

    def fileno(self) -> int:
        return self._threads.fileno()

    def may_start(self, kind: str, now: float, max_open: int) -> bool:
        return self.open[kind] < max_open and now >= self._paused_until[kind]

    def start(
        self,
        kind: str,
        call: Callable[[], T],
        then: Callable[[T], None],
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        """Runs `call` on a thread.

        `collect` then runs `then` with the result, or `otherwise` if the call raised OutageError.
        """

        def end(result: T | OutageError) -> None:
            self.open[kind] -= 1
            self.unanswered_since = time.monotonic() if self.open.total() else NEVER
            if isinstance(result, OutageError):
                self.fail(kind, result)
                otherwise()
                return
            if time.monotonic() >= self._paused_until[kind]:
                self.errors.pop(kind, None)
            then(result)

        def run() -> Callable[[], None]:
            try:
                return partial(end, call())
            except OutageError as error:
                return partial(end, error)

        self.open[kind] += 1
        self.unanswered_since = min(self.unanswered_since, time.monotonic())
        self._threads.start(run)

    def collect(self, now: float) -> None:
        for future in self._threads.ended():
            future.result()()
        for kind in [kind for kind in self.errors if not self.open[kind]]:
            if now > self._paused_until[kind] + _ERROR_TTL:
                del self.errors[kind]

    def fail(self, kind: str, error: OutageError, backoff: float = BACKOFF_AFTER_FAULT) -> None:
        self.errors[kind] = error
        self.pause(kind, time.monotonic() + backoff)

    def pause(self, kind: str, until: float) -> None:
        self._paused_until[kind] = max(self._paused_until[kind], until)
