"""The intake's one writer to Redis. What connections hand it meanwhile goes in a single call."""

import asyncio
from collections import deque
from enum import Enum

from msgspec import Struct

from pipeline.broker.dead_letters import Stray, bury
from pipeline.broker.publisher import publish
from pipeline.errors import UnavailableError
from procs.runtime.child import RETRY_INTERVAL, Child

_ENTRIES_PER_CALL, _BYTES_PER_CALL = 1000, 4 * 2**20
_WINDOW_BYTES = 64 * 2**20
_BACKLOG_POLL = 0.05


class Answer(Enum):
    TAKEN = "taken"
    BACKLOG = "max_backlog"
    UNAVAILABLE = "unavailable"


class _Lot(Struct):
    bodies: list[bytes]
    size: int
    reasons: list[str] | None = None  # set if the bodies are to be dead-lettered
    answer: "asyncio.Future[Answer] | None" = None


class Publisher:
    """The window is one pool, first come, first served. An idle connection holds none of it."""

    def __init__(self, child: Child) -> None:
        self._child, self._settings = child, child.node.settings.intake
        self._broker = child.node.broker()
        self._lines: deque[_Lot] = deque()
        self._requests: deque[_Lot] = deque()
        self._held = self._held_bytes = 0
        self._turn = asyncio.Lock()
        self._work, self._freed = asyncio.Event(), asyncio.Event()
        self.is_closing = False  # What was read must go in, however long the backlog.

    async def add_request(self, bodies: list[bytes]) -> Answer:
        """All of them or none. The sender is told, so nothing waits for room."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._hold(self._requests, _Lot(bodies, sum(map(len, bodies)), answer=answer))
        return await answer

    async def add_lines(self, bodies: list[bytes], reasons: list[str] | None = None) -> None:
        """Returns once the window has taken them. Until then their connection is not read."""
        step = min(self._settings.window, _ENTRIES_PER_CALL)
        for first in range(0, len(bodies), step):
            part = bodies[first : first + step]
            lot = _Lot(part, sum(map(len, part)), reasons and reasons[first : first + step])
            async with self._turn:
                while self._held and not self._fits(lot):
                    await self._next_release()
                self._hold(self._lines, lot)

    async def emptied(self) -> None:
        while self._held:
            await self._next_release()

    async def run(self) -> None:
        while True:
            self._work.clear()
            if self._requests:
                await self._answer_requests()
            if self._lines:
                await self._write_lines()
            elif not self._requests:
                await self._work.wait()

    def _fits(self, lot: _Lot) -> bool:
        within_count = self._held + len(lot.bodies) <= self._settings.window
        return within_count and self._held_bytes + lot.size <= _WINDOW_BYTES

    async def _next_release(self) -> None:
        self._freed.clear()
        await self._freed.wait()

    def _hold(self, queue: deque[_Lot], lot: _Lot) -> None:
        queue.append(lot)
        self._held += len(lot.bodies)
        self._held_bytes += lot.size
        self._work.set()

    def _release(self, queue: deque[_Lot], lots: list[_Lot]) -> None:
        for lot in lots:
            queue.popleft()
            self._held -= len(lot.bodies)
            self._held_bytes -= lot.size
        self._freed.set()

    async def _answer_requests(self) -> None:
        lots = _next_call(self._requests)
        answer = await self._write(lots)
        self._release(self._requests, lots)
        for lot in lots:
            if lot.answer and not lot.answer.done():
                lot.answer.set_result(answer)

    async def _write_lines(self) -> None:
        lots = _next_call(self._lines)
        answer, count = await self._write(lots), sum(len(lot.bodies) for lot in lots)
        if answer is Answer.TAKEN:
            key = ("dead_letters",) if lots[0].reasons else ("intake_accepted", "tcp")
            self._child.counts[key] += count
        elif answer is Answer.BACKLOG and not self._settings.flow_control:
            self.count_drop("tcp", count)
        else:
            await asyncio.sleep(_BACKLOG_POLL if answer is Answer.BACKLOG else RETRY_INTERVAL)
            return
        self._release(self._lines, lots)

    def count_drop(self, protocol: str, count: int) -> None:
        self._child.counts["intake_dropped", protocol, Answer.BACKLOG.value] += count
        self._child.repeats.warning("entries_dropped", count, setting="intake.max_backlog")

    async def _write(self, lots: list[_Lot]) -> Answer:
        bodies = [body for lot in lots for body in lot.bodies]
        strays = [Stray(reason) for lot in lots for reason in lot.reasons or ()]
        limit = None if self.is_closing else self._settings.max_backlog
        try:
            if strays:
                await asyncio.to_thread(bury, self._broker, strays, bodies)
            elif not await asyncio.to_thread(publish, self._broker, bodies, limit):
                if self._settings.flow_control:
                    self._child.repeats.warning("intake_paused", setting="intake.max_backlog")
                return Answer.BACKLOG
        except UnavailableError as error:
            self._child.repeats.warning("intake_cannot_publish", error=str(error))
            return Answer.UNAVAILABLE
        return Answer.TAKEN


def _next_call(queue: deque[_Lot]) -> list[_Lot]:
    """Whole lots of one kind from the head of the queue."""
    lots: list[_Lot] = []
    count = size = 0
    for lot in queue:
        count, size = count + len(lot.bodies), size + lot.size
        too_much = count > _ENTRIES_PER_CALL or size > _BYTES_PER_CALL
        if lots and (too_much or bool(lot.reasons) != bool(lots[0].reasons)):
            break
        lots.append(lot)
    return lots
