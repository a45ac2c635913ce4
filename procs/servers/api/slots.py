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
    def __init__(self, count: int, side_work: SideWork, timeout: float) -> None:
        self._free = asyncio.Semaphore(count)
        self._threads = ThreadPoolExecutor(count)
        self._side_work = side_work
        self._timeout = timeout

    async def run(self, call: Callable[[], T]) -> T:
        """Runs the call on a thread.

        Raises TimeoutError if the call is too slow, but the slot stays taken until the call ends.
        """
        try:
            await asyncio.wait_for(self._free.acquire(), _MAX_WAIT_FOR_SLOT)
        except TimeoutError:
            raise BusyError from None
        loop = asyncio.get_running_loop()

        def work() -> T:
            began = time.monotonic()
            try:
                return call()
            finally:
                pause = self._side_work.pause_after(time.monotonic() - began)
                loop.call_soon_threadsafe(loop.call_later, pause, self._free.release)

        result = asyncio.shield(loop.run_in_executor(self._threads, work))
        return await asyncio.wait_for(result, self._timeout)
