"""Reads the parts of a page on threads. A part that fails says why, and the others still show."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pipeline.broker.connection import Broker
from pipeline.broker.health.destinations import Destinations
from pipeline.broker.health.silences import Silence, Silences
from pipeline.errors import LogmqError
from pipeline.questions.charts import Chart, Counts, Range, count_periods
from pipeline.store.interface import Query, Reader, TooSlowError
from procs.runtime.child import Child
from procs.runtime.side_work import SideWork
from procs.servers.api.console.shared import Part, Shared
from procs.servers.api.routes import QUERY_SECONDS, Backend
from procs.servers.api.slots import BusyError, Slots

T = TypeVar("T")

# A page waits this long for a count, and is otherwise sent without it.
MAX_WAIT_FOR_COUNTS = 0.4
LONG_SECONDS = 60.0
_BARS_PER_QUERY = 12
# Rows seldom arrive for a past period, so its counts are reused for longer.
_REUSE_OF_PRESENT = 20
_REUSE_OF_PAST = 200


class Loader:
    def __init__(self, child: Child, backend: Backend) -> None:
        self._child = child
        self._backend = backend
        self.node = child.node
        self.store = child.node.settings.mode.store
        self.shared = Shared()
        # Redis and the store each have their own slots, so that one's outage spares the other.
        self._redis_slots = Slots(3, QUERY_SECONDS + 1)
        self._store_slots = Slots(3, QUERY_SECONDS + 1)
        self._count_slots = Slots(1, LONG_SECONDS + 1, SideWork(child.node.settings), LONG_SECONDS)
        self._export_slots = Slots(1, LONG_SECONDS + 1)
        self._change_slots = Slots(2, 10 * LONG_SECONDS)

    async def from_redis(self, read: Callable[[Broker], T], *, changes: bool = False) -> Part[T]:
        def call() -> T:
            with contextlib.closing(self.node.broker()) as broker:
                return read(broker)

        return await self._run("Redis", self._change_slots if changes else self._redis_slots, call)

    async def from_destinations(
        self, read: Callable[[Destinations], T], *, changes: bool = False
    ) -> Part[T]:
        def call() -> T:
            with self._backend.destinations() as destinations:
                return read(destinations)

        return await self._run("Redis", self._change_slots if changes else self._redis_slots, call)

    async def silences(self) -> Part[list[Silence]]:
        return await self.from_redis(lambda broker: Silences(broker).active())

    async def from_store(self, read: Callable[[Reader], T]) -> Part[T]:
        return await self.with_store(partial(self._on_reader, read, QUERY_SECONDS))

    async def with_store(self, call: Callable[[], T], *, is_export: bool = False) -> Part[T]:
        """Runs a call that opens the store by itself."""
        slots = self._export_slots if is_export else self._store_slots
        return await self._run("The store", slots, call)

    async def counted(self, read: Callable[[Reader], T]) -> Part[T]:
        """Runs a query that may be long. These run one at a time, and rest during a backlog."""
        call = partial(self._on_reader, read, LONG_SECONDS)
        return await self._run("The store", self._count_slots, call)

    async def chart(self, query: Query, range_: Range) -> Part[Chart]:
        """Returns the chart as far as it is counted. Its newest bars are counted first."""
        now_us = time.time_ns() // 1000
        starts = range_.starts(now_us)
        step = range_.bar_us * _BARS_PER_QUERY

        async def counts_from(first: int) -> Part[dict[int, Counts]]:
            some = range(first, first + step, range_.bar_us)
            count = partial(
                count_periods, query=query, starts=some, is_columnar=self.store.is_columnar
            )
            return await self.shared.get(
                (query, some),
                partial(self.counted, count),
                reuse=_REUSE_OF_PRESENT if now_us < some.stop else _REUSE_OF_PAST,
                max_wait=MAX_WAIT_FOR_COUNTS,
            )

        firsts = range(starts.start - starts.start % step, starts.stop, step)
        parts = await asyncio.gather(*map(counts_from, reversed(firsts)))
        if problem := next((part.problem for part in parts if part.problem), ""):
            return Part(problem=problem)
        counts = {us: each for part in parts for us, each in (part.value or {}).items()}
        return Part(Chart.of(range_, now_us, counts), read_at=parts[0].read_at)

    def _on_reader(self, read: Callable[[Reader], T], seconds: float) -> T:
        with contextlib.closing(self.store.open_reader(seconds)) as reader:
            return read(reader)

    async def _run(self, what: str, slots: Slots, call: Callable[[], T]) -> Part[T]:
        began = time.monotonic()

        def timed() -> T:
            nonlocal began
            began = time.monotonic()
            return call()

        part = Part[T]()
        try:
            part.value = await slots.run(timed)
        except BusyError:
            part.problem = f"{what} is busy with other pages. Try again in a moment."
        except (TooSlowError, TimeoutError):
            part.problem = f"{what} took too long to answer."
        except LogmqError as error:
            self._child.repeats.warning("query_failed", error=str(error))
            part.problem = f"{what} is unavailable: {error}"
        part.read_at = time.monotonic()
        part.seconds = part.read_at - began
        return part
