"""The intake's only writer to Redis. Entries that arrive during one call all go in the next."""

import asyncio
from collections import deque
from enum import Enum

from msgspec import Struct

from pipeline.broker.replication import Replication
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.publish import publish
from pipeline.errors import OutageError
from pipeline.stages.outages import RETRY_INTERVAL
from procs.runtime.child import Child

_ENTRIES_PER_CALL = 1000
_BYTES_PER_CALL = 4 * 2**20
_WINDOW_BYTES = 64 * 2**20
_BACKLOG_POLL = 0.05


class Answer(Enum):
    TAKEN = "taken"
    BACKLOG = "max_backlog"
    UNAVAILABLE = "unavailable"


class _Part(Struct):
    bodies: list[bytes]
    size: int
    # This is set if the bodies are to be dead-lettered, with a reason for each.
    reasons: list[str] | None = None
    answer: "asyncio.Future[Answer] | None" = None


class Publisher:
    """All connections share one window, in order of arrival. An idle connection uses none of it."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._settings = child.node.settings.intake
        self._broker = child.broker()
        self._replication = Replication(self._broker, is_allowed=child.node.awaits_replicas)
        # A call that failed is repeated with the same parts. If it did go through, Redis then
        # recognises it, and does not add its dead letters twice.
        self._unwritten: list[_Part] = []
        self._lines: deque[_Part] = deque()
        self._requests: deque[_Part] = deque()
        self._held = 0
        self._held_bytes = 0
        self._admission_lock = asyncio.Lock()
        self._work = asyncio.Event()
        self._freed = asyncio.Event()
        # While the intake closes, it publishes what it has read, even past intake.max_backlog.
        self.is_closing = False

    async def add_request(self, bodies: list[bytes]) -> Answer:
        """Publishes all the bodies or none. It never waits for room, since the sender can retry."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._hold(self._requests, _Part(bodies, sum(map(len, bodies)), answer=answer))
        return await answer

    async def add_lines(self, bodies: list[bytes], reasons: list[str] | None = None) -> None:
        """Waits until the window has taken the lines. Their connection is not read meanwhile."""
        step = min(self._settings.window, _ENTRIES_PER_CALL)
        for first in range(0, len(bodies), step):
            chunk = bodies[first : first + step]
            part = _Part(chunk, sum(map(len, chunk)), reasons and reasons[first : first + step])
            async with self._admission_lock:
                while self._held and not self._fits(part):
                    await self._next_release()
                self._hold(self._lines, part)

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

    def _fits(self, part: _Part) -> bool:
        within_count = self._held + len(part.bodies) <= self._settings.window
        return within_count and self._held_bytes + part.size <= _WINDOW_BYTES

    async def _next_release(self) -> None:
        self._freed.clear()
        await self._freed.wait()

    def _hold(self, queue: deque[_Part], part: _Part) -> None:
        queue.append(part)
        self._held += len(part.bodies)
        self._held_bytes += part.size
        self._work.set()

    def _release(self, queue: deque[_Part], call: list[_Part]) -> None:
        for part in call:
            queue.popleft()
            self._held -= len(part.bodies)
            self._held_bytes -= part.size
        self._freed.set()

    async def _answer_requests(self) -> None:
        call = _next_call(self._requests)
        answer = await self._write(call)
        self._release(self._requests, call)
        for part in call:
            if part.answer and not part.answer.done():
                part.answer.set_result(answer)

    async def _write_lines(self) -> None:
        call = self._unwritten or _next_call(self._lines)
        self._unwritten = call
        answer = await self._write(call)
        count = sum(len(part.bodies) for part in call)
        if answer is Answer.TAKEN:
            key = ("dead_letters",) if call[0].reasons else ("intake_accepted", "tcp")
            self._child.status.counts[key] += count
        elif answer is Answer.BACKLOG and not self._settings.flow_control:
            self.count_drop("tcp", count)
        else:
            await asyncio.sleep(_BACKLOG_POLL if answer is Answer.BACKLOG else RETRY_INTERVAL)
            return
        self._unwritten = []
        self._release(self._lines, call)

    def count_drop(self, protocol: str, count: int) -> None:
        self._child.status.counts["intake_dropped", protocol, Answer.BACKLOG.value] += count
        self._child.repeats.warning("entries_dropped", count, setting="intake.max_backlog")

    async def _write(self, call: list[_Part]) -> Answer:
        bodies = [body for part in call for body in part.bodies]
        reasons = [reason for part in call for reason in part.reasons or ()]
        limit = None if self.is_closing else self._settings.max_backlog
        try:
            if reasons:
                await asyncio.to_thread(dead_letters.add_bad_lines, self._broker, reasons, bodies)
            elif not await asyncio.to_thread(self._publish, bodies, limit):
                if self._settings.flow_control:
                    self._child.repeats.warning("intake_paused", setting="intake.max_backlog")
                return Answer.BACKLOG
        except OutageError as error:
            self._child.repeats.warning("intake_cannot_publish", error=str(error))
            return Answer.UNAVAILABLE
        return Answer.TAKEN

    def _publish(self, bodies: list[bytes], max_backlog: int | None) -> bool:
        if is_added := publish(self._broker, bodies, max_backlog):
            self._replication.confirm()
        return is_added


def _next_call(queue: deque[_Part]) -> list[_Part]:
    """Returns whole parts from the head of the queue: only entries, or only dead letters."""
    call: list[_Part] = []
    count = 0
    size = 0
    for part in queue:
        count += len(part.bodies)
        size += part.size
        too_much = count > _ENTRIES_PER_CALL or size > _BYTES_PER_CALL
        if call and (too_much or bool(part.reasons) != bool(call[0].reasons)):
            break
        call.append(part)
    return call
