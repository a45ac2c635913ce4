"""Runs an SQS consumer's calls on threads, and keeps the latest error of each kind of call."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pipeline.common.threads import Threads
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.sources.interface import REST_AFTER_FAULT

T = TypeVar("T")

_ERROR_LASTS = 5.0  # past its rest. If no such call was made by then, none is needed any more.


class Calls:
    def __init__(self, threads: int) -> None:
        self._threads = Threads[Callable[[], None]](threads)
        self._rest_until: defaultdict[str, float] = defaultdict(lambda: -NEVER)
        self.open = Counter[str]()
        self.errors: dict[str, OutageError] = {}
        self.unanswered_since = NEVER

    def fileno(self) -> int:
        return self._threads.fileno()

    def may_start(self, kind: str, now: float, most: int) -> bool:
        return self.open[kind] < most and now >= self._rest_until[kind]

    def start(self, kind: str, call: Callable[[], T], then: Callable[[T], None]) -> None:
        """`call` runs on a thread. Unless it raises OutageError, `then` runs in `collect`."""

        def end(result: T | OutageError) -> None:
            self.open[kind] -= 1
            self.unanswered_since = time.monotonic() if self.open.total() else NEVER
            if isinstance(result, OutageError):
                self.fail(kind, result)
                return
            if time.monotonic() >= self._rest_until[kind]:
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
            if now > self._rest_until[kind] + _ERROR_LASTS:
                del self.errors[kind]

    def fail(self, kind: str, error: OutageError, rest: float = REST_AFTER_FAULT) -> None:
        self.errors[kind] = error
        self.rest(kind, time.monotonic() + rest)

    def rest(self, kind: str, until: float) -> None:
        self._rest_until[kind] = max(self._rest_until[kind], until)
