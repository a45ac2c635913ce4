"""Admits the intake's entries, and gives each to the writer of its partition."""

import asyncio

from pipeline.broker.stream.publish import by_partition
from pipeline.entry.partition import MAIN, all_streams
from procs.runtime.child import Child
from procs.servers.intake.writer import (
    BACKLOG_POLL,
    ENTRIES_PER_CALL,
    Answer,
    Part,
    Writer,
    note_paused,
)

_WINDOW_BYTES = 64 * 2**20
_RECOUNT_TIMEOUT = 0.25


class Publisher:
    """All connections share one window, in order of arrival. An idle connection uses none of it."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._settings = child.node.settings.intake
        self._partition_count = child.node.plan.partition_count
        self._writers = {
            partition: Writer(child, partition, self._backlog_for_writers, self._note_end)
            for partition in all_streams(self._partition_count)
        }
        self._held = 0
        self._held_bytes = 0
        self._admission_lock = asyncio.Lock()
        self._freed = asyncio.Event()
        # While the intake closes, it publishes what it has read, even past intake.max_backlog.
        self.is_closing = False

    async def add_request(self, bodies: list[bytes]) -> Answer:
        """Never waits for room, since the sender can retry.

        A backlog refuses all the bodies or none. In an outage, some partitions may take theirs.
        """
        if await self._is_backlog_too_long():
            return Answer.BACKLOG
        split = by_partition(bodies, self._partition_count)
        answers = await asyncio.gather(*(self._ask(n, own) for n, own in split.items()))
        return next((answer for answer in answers if answer is not Answer.TAKEN), Answer.TAKEN)

    async def add_lines(self, bodies: list[bytes], reasons: list[str] | None = None) -> None:
        """Waits until the window has taken the lines. Their connection is not read meanwhile."""
        step = min(self._settings.window, ENTRIES_PER_CALL)
        for first in range(0, len(bodies), step):
            chunk = bodies[first : first + step]
            async with self._admission_lock:
                while self._held and not self._fits(chunk):
                    await self._next_release()
                if reasons:
                    self._hold(MAIN, chunk, reasons=reasons[first : first + step])
                elif await self._await_short_backlog(len(chunk)):
                    for partition, own in by_partition(chunk, self._partition_count).items():
                        self._hold(partition, own)

    async def emptied(self) -> None:
        while self._held:
            await self._next_release()

    async def run(self) -> None:
        await asyncio.gather(*(writer.run() for writer in self._writers.values()))

    def count_drop(self, protocol: str, count: int) -> None:
        self._child.status.counts["intake_dropped", protocol, Answer.BACKLOG.value] += count
        self._child.repeats.warning("entries_dropped", count, setting="intake.max_backlog")

    def _backlog_for_writers(self) -> int | None:
        """One stream applies the limit as it adds entries. Several can only be added up here."""
        has_limit = self._partition_count == 1 and not self.is_closing
        return self._settings.max_backlog if has_limit else None

    async def _is_backlog_too_long(self) -> bool:
        writers = self._writers

        def seems_so() -> bool:
            total = sum(writer.unfinished for writer in writers.values())
            return total > self._settings.max_backlog and not self.is_closing

        if self._partition_count == 1 or not seems_so():
            return False
        if recounts := [self._ask(n, []) for n, writer in writers.items() if writer.is_idle]:
            await asyncio.wait(recounts, timeout=_RECOUNT_TIMEOUT)
        if is_too_long := seems_so():
            note_paused(self._child)
        return is_too_long

    async def _await_short_backlog(self, count: int) -> bool:
        """Returns False if so many lines are dropped instead."""
        while await self._is_backlog_too_long():
            if not self._settings.flow_control:
                self.count_drop("tcp", count)
                return False
            await asyncio.sleep(BACKLOG_POLL)
        return True

    def _fits(self, bodies: list[bytes]) -> bool:
        within_count = self._held + len(bodies) <= self._settings.window
        return within_count and self._held_bytes + sum(map(len, bodies)) <= _WINDOW_BYTES

    async def _next_release(self) -> None:
        self._freed.clear()
        await self._freed.wait()

    def _ask(self, partition: int, bodies: list[bytes]) -> "asyncio.Future[Answer]":
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._hold(partition, bodies, answer=answer)
        return answer

    def _hold(
        self,
        partition: int,
        bodies: list[bytes],
        *,
        reasons: list[str] | None = None,
        answer: "asyncio.Future[Answer] | None" = None,
    ) -> None:
        part = Part(bodies, sum(map(len, bodies)), reasons, answer)
        self._held += len(bodies)
        self._held_bytes += part.size
        self._writers[partition].add(part)

    def _note_end(self, part: Part, answer: Answer) -> None:
        count = len(part.bodies)
        self._held -= count
        self._held_bytes -= part.size
        self._freed.set()
        if part.answer:
            if not part.answer.done():
                part.answer.set_result(answer)
        elif answer is Answer.TAKEN:
            key = ("dead_letters",) if part.reasons else ("intake_accepted", "tcp")
            self._child.status.counts[key] += count
        else:
            self.count_drop("tcp", count)
