"""Runs a few queries at a time, and fewer still while the node has a backlog to save."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from procs.runtime.side_work import SideWork

T = TypeVar("T")

_MAX_WAIT_FOR_SLOT = 2.0


class BusyError(Exception):
    """No slot became free in time."""


class Slots:
    """With `side_work`, a slot rests after each call for as long as that says."""

    def __init__(
        self,
        count: int,
        timeout: float,
        side_work: SideWork | None = None,
        max_wait: float = _MAX_WAIT_FOR_SLOT,
    ) -> None:
        self._max_wait = max_wait
        self._free = asyncio.Semaphore(count)
        self._threads = ThreadPoolExecutor(count)
        self._side_work = side_work
        self._timeout = timeout

    async def run(self, call: Callable[[], T]) -> T:
        """Runs the call on a thread.

        Raises TimeoutError if the call is too slow, but the slot stays taken until the call ends.
        """
        try:
            await asyncio.wait_for(self._free.acquire(), self._max_wait)
        except TimeoutError:
            raise BusyError from None
        loop = asyncio.get_running_loop()

        def work() -> T:
            began = time.monotonic()
            try:
                return call()
            finally:
                took = time.monotonic() - began
                pause = self._side_work.pause_after(took) if self._side_work else 0
                loop.call_soon_threadsafe(loop.call_later, pause, self._free.release)

        result = asyncio.shield(loop.run_in_executor(self._threads, work))
        return await asyncio.wait_for(result, self._timeout)
