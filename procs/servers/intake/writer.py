"""Writes the intake's entries to one stream. All that arrive during a call go in the next."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import TypeVar

from msgspec import Struct

from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.publish import publish
from pipeline.errors import OutageError
from pipeline.stages.outages import RETRY_INTERVAL
from procs.runtime.child import Child

T = TypeVar("T")

ENTRIES_PER_CALL = 1000
_BYTES_PER_CALL = 4 * 2**20
BACKLOG_POLL = 0.05


class Answer(Enum):
    TAKEN = "taken"
    BACKLOG = "max_backlog"
    UNAVAILABLE = "unavailable"


class Part(Struct):
    bodies: list[bytes]
    size: int
    # This is set if the bodies are to be dead-lettered, with a reason for each.
    reasons: list[str] | None = None
    # A request gets one try and its answer. Lines are tried until they are taken or dropped.
    answer: "asyncio.Future[Answer] | None" = None


class Writer:
    """It has a thread of its own, so that a partition whose server is silent holds up no other."""

    def __init__(
        self,
        child: Child,
        partition: int,
        max_backlog: Callable[[], int | None],
        on_end: Callable[[Part, Answer], None],
    ) -> None:
        self._child = child
        self._has_flow_control = child.node.settings.intake.flow_control
        self._replication = child.replication(partition)
        self._max_backlog = max_backlog
        self._on_end = on_end
        self._thread = ThreadPoolExecutor(1)
        # A call that failed is repeated with the same parts. If it did go through, Redis then
        # recognises it, and does not add its dead letters twice.
        self._unwritten: list[Part] = []
        self._lines: deque[Part] = deque()
        self._requests: deque[Part] = deque()
        self._work = asyncio.Event()
        # The stream had so many unfinished entries at the latest call.
        self.unfinished = 0

    @property
    def is_idle(self) -> bool:
        return not (self._lines or self._requests)

    def add(self, part: Part) -> None:
        (self._requests if part.answer else self._lines).append(part)
        self._work.set()

    async def run(self) -> None:
        while True:
            self._work.clear()
            if self._requests:
                call = _next_call(self._requests)
                self._end(self._requests, call, await self._write(call))
            if self._lines:
                await self._write_lines()
            elif not self._requests:
                await self._work.wait()

    def _end(self, queue: deque[Part], call: list[Part], answer: Answer) -> None:
        for part in call:
            queue.popleft()
            self._on_end(part, answer)

    async def _write_lines(self) -> None:
        call = self._unwritten or _next_call(self._lines)
        self._unwritten = call
        answer = await self._write(call)
        if answer is Answer.TAKEN or (answer is Answer.BACKLOG and not self._has_flow_control):
            self._unwritten = []
            self._end(self._lines, call, answer)
        else:
            await asyncio.sleep(BACKLOG_POLL if answer is Answer.BACKLOG else RETRY_INTERVAL)

    async def _write(self, call: list[Part]) -> Answer:
        bodies = [body for part in call for body in part.bodies]
        reasons = [reason for part in call for reason in part.reasons or ()]
        broker = self._replication.broker
        limit = self._max_backlog()
        try:
            if reasons:
                await self._on_thread(lambda: dead_letters.add_bad_lines(broker, reasons, bodies))
            elif not await self._on_thread(lambda: self._publish(bodies, limit)):
                note_paused(self._child)
                return Answer.BACKLOG
        except OutageError as error:
            self._child.repeats.warning("intake_cannot_publish", error=str(error))
            return Answer.UNAVAILABLE
        return Answer.TAKEN

    async def _on_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(call))

    def _publish(self, bodies: list[bytes], max_backlog: int | None) -> bool:
        published = publish(self._replication.broker, bodies, max_backlog)
        self.unfinished = published.unfinished
        if published.added and bodies:
            self._replication.confirm()
        return published.added


def note_paused(child: Child) -> None:
    if child.node.settings.intake.flow_control:
        child.repeats.warning("intake_paused", setting="intake.max_backlog")


def _next_call(queue: deque[Part]) -> list[Part]:
    """Returns whole parts from the head of the queue: only entries, or only dead letters."""
    call: list[Part] = []
    count = 0
    size = 0
    for part in queue:
        count += len(part.bodies)
        size += part.size
        too_much = count > ENTRIES_PER_CALL or size > _BYTES_PER_CALL
        if call and (too_much or bool(part.reasons) != bool(call[0].reasons)):
            break
        call.append(part)
    return call
