"""A driver whose ack point is a disk buffer.

To the collector, an event is accepted once the buffer has it. From there the buffer stands in for
the broker: what the outbox nacks or defers goes back to it, and is read out again as a retry.
"""

import time
from collections import deque
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path

from msgspec.structs import replace

from pipeline.events.erasures import Erasures
from pipeline.flow import NEVER
from pipeline.flow.outbox import Limits
from pipeline.flow.parked import RetryWindow
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import ERASED, Event, Outcome, Result, SinkEvents
from pipeline.sinks.buffer.disk import DiskBuffer
from pipeline.sinks.buffer.erasing import Erasing
from pipeline.sinks.buffer.order import Order
from pipeline.sinks.buffer.rows import HELD, SPENT, URGENT, Stored
from pipeline.sinks.buffer.upkeep import REST_AFTER_FAULT, Upkeep
from pipeline.sinks.driver import Driver, Ended
from pipeline.sinks.interface import SinkSettings

_BUFFERED = Result(Outcome.ACCEPTED, "buffered")
_COMMIT_INTERVAL = 0.1  # for the results of sends; a crash repeats at most this much
_ROW_OVERHEAD = 200


class BufferedDriver:
    def __init__(
        self,
        driver: Driver,
        sink: SinkSettings,
        batch_lines: int,
        limits: Limits,
        path: Path,
        policy: RetryPolicy,
    ) -> None:
        self._driver = driver
        self._limits = limits
        self._policy = policy
        self._sink = sink
        self._batch_lines = batch_lines
        self.outbox = driver.outbox
        self.transport = driver.transport
        self.file = Upkeep(path, self._forget_rows)
        self._offered: deque[Event] = deque()  # not acked yet
        self._unwritten: list[Stored] = []
        self._commit_at = NEVER
        self._admit_from = -NEVER
        self._rest_until = -NEVER
        self.is_full = False
        self._stopping = False
        self._erasings: list[Erasing] = []  # Nothing is read from the disk while there are any.
        self._erased: list[Event] = []  # of the offered
        self._forget_rows()
        self.file.step(-NEVER)  # So the first heartbeat has its count.

    def offer(self, offered: SinkEvents, now: float) -> None:
        self._offered.extend(offered.retries + offered.probes + offered.fresh)

    @property
    def is_erasing(self) -> bool:
        return bool(self._erasings)

    def erase(self, erasures: Erasures) -> None:
        self._driver.erase(erasures)
        self._erased += filter(erasures.covers_event, self._offered)
        self._offered = deque(filterfalse(erasures.covers_event, self._offered))
        self._erasings.append(Erasing(erasures.covers_event))

    def pump(self, now: float, *, stopping: bool = False) -> Ended:
        ended: Ended = [(ERASED, self._erased)] if self._erased else []
        self._stopping = stopping
        self._erased = []
        # A disk too full to add to may still be read and emptied, so the two rest separately.
        if now >= self._admit_from and not self.file.use(lambda d: self._admit(d, ended, now)):
            self._admit_from = now + REST_AFTER_FAULT
            self.is_full |= bool(self._offered)
        if not stopping:
            self._unless_resting(self._erase_some if self._erasings else self._read, now)
        for result, events in self._driver.pump(now, stopping=stopping):
            self._note(result, events, now)
        held_up = self._retry_window.is_held_up_by(len(self._delivered))
        if stopping or held_up or now >= self._commit_at:
            self._unless_resting(self._commit, now)
        self.file.step(now)
        return ended + self._overflow(stopping)

    def wake_at(self, now: float) -> float:
        read_at = now if self._erasings else self._retry_window.read_at()
        disk_at = max(min(NEVER if self._stopping else read_at, self._commit_at), self._rest_until)
        may_fit = self._offered and (not self.is_full or now < self._admit_from)
        admit_at = self._admit_from if may_fit else NEVER
        return min(self._driver.wake_at(now), disk_at, admit_at, self.file.due_at)

    def close(self, now: float) -> int:
        """Returns how many acked events are lost, because the disk would not take them."""
        self.file.use(lambda disk: self._commit(disk, now))
        unwritten = sum(row.id is None for row in self._unwritten)
        return unwritten + self.file.close()

    def _forget_rows(self) -> None:
        """What was read from a file that is no longer in use counts as new."""
        limits = self._limits
        circuit = self.outbox.circuit
        self._retry_window = RetryWindow[int](
            limits.share, limits.share_bytes, self._batch_lines, circuit
        )
        self._row_ids: dict[int, int] = {}  # by the id() of each event that was read from the disk
        self._delivered: list[int] = []
        self._order = Order() if self._sink.ordered else None
        self._may_hold_any = True  # from a time when the sink was ordered
        self._erasings = [Erasing(erasing.test) for erasing in self._erasings]
        for row in self._unwritten:
            row.id = None

    def _unless_resting(self, action: Callable[[DiskBuffer, float], None], now: float) -> None:
        if now >= self._rest_until and not self.file.use(lambda disk: action(disk, now)):
            self._rest_until = now + REST_AFTER_FAULT

    def _admit(self, disk: DiskBuffer, ended: Ended, now: float) -> None:
        if not self._offered:
            return
        room = self._sink.buffer_bytes - self.file.used_bytes
        fitting: list[Event] = []
        for event in self._offered:
            room -= event.size + _ROW_OVERHEAD
            if room < 0 and (fitting or self.file.stored):  # One too large for it goes alone.
                break
            fitting.append(event)
        rows = [Stored.of(event) for event in fitting]
        held = [replace(row, due=HELD) for row in rows if row.due == URGENT] if self._order else []
        rows = [row for row in rows if row.due != URGENT] if held else rows
        in_memory = self.outbox.room_for(fitting) if self._may_skip_the_disk() else 0
        if on_disk := held + rows[in_memory:]:
            disk.add(on_disk)
            self._retry_window.note_parked(0, now)
            self.file.note_write(disk, on_disk)
        copies = [row.event(self._sink.name) for row in rows[:in_memory]]
        self._driver.offer(SinkEvents(fresh=copies), now)
        for _ in fitting:
            self._offered.popleft()
        self.is_full = bool(self._offered)
        if fitting:
            ended.append((_BUFFERED, fitting))

    def _may_skip_the_disk(self) -> bool:
        spilling = any(row.id is None for row in self._unwritten)
        troubled = spilling or self.outbox.circuit.is_open or self.file.outage
        return not (self._sink.buffer_reliable or troubled)

    def _overflow(self, stopping: bool) -> Ended:
        """What the buffer had no room for."""
        blocks = self._sink.when_full == "block"
        if not self._offered or not (stopping or (self.is_full and not blocks)):
            return []
        drops = self._sink.when_full == "drop" and self.is_full
        events = list(self._offered)
        self._offered.clear()
        return [(Result(Outcome.DROPPED if drops else Outcome.DEFERRED, "buffer_full"), events)]

    def _read(self, disk: DiskBuffer, now: float) -> None:
        window = self._retry_window
        if now < window.read_at():
            return
        if self._order:
            self._order.move_up(disk)
        elif self._may_hold_any:
            disk.let_go()
            self._may_hold_any = False
        rows = window.read(disk, now).items
        events = [row.event(self._sink.name) for row in rows.values()]
        self._row_ids.update(zip(map(id, events), rows, strict=True))
        probing = window.circuit.is_open
        self._driver.offer(SinkEvents(probes=events) if probing else _by_urgency(events), now)
        if window.is_full and len(window.held) < self._batch_lines:
            self.outbox.flush()  # This is the only window here, and no more can come.

    def _erase_some(self, disk: DiskBuffer, now: float) -> None:
        self._commit(disk, now)
        rows = self._erasings[0].step(disk)
        self._erasings = [erasing for erasing in self._erasings if not erasing.is_done]
        self.file.note_write(disk, [], sum(row.due != SPENT for row in rows))
        if self._order and self._order.note_finished(row.id or 0 for row in rows):
            self._retry_window.note_parked(0, now)

    def _note(self, result: Result, events: list[Event], now: float) -> None:
        for event in events:
            row_id = self._row_ids.pop(id(event), None)
            if result.outcome in (Outcome.ACCEPTED, Outcome.DROPPED):
                if row_id is not None:
                    self._delivered.append(row_id)
                continue
            row = Stored.of(event)
            next_try = self._policy.next_try(event.ref, result)
            row.id = row_id
            row.tries = next_try.tries
            if next_try.given_up:
                row.due = SPENT
                row.reply = result.reply
            elif next_try.delay is not None:
                row.due = time.time() + next_try.delay
                row.reply = result.reply
            self._unwritten.append(row)
        if self._unwritten or self._delivered:
            self._commit_at = min(self._commit_at, now + _COMMIT_INTERVAL)

    def _commit(self, disk: DiskBuffer, now: float) -> None:
        rows = self._unwritten
        delivered = self._delivered
        if rows or delivered:
            removed = disk.record(rows, delivered)
            self._unwritten = []
            self._delivered = []
            self._retry_window.release([*delivered, *(row.id for row in rows if row.id)], now)
            spent = [row.id for row in rows if row.id and row.due == SPENT]
            if self._order and self._order.note_finished(delivered + spent):
                self._retry_window.note_parked(0, now)
            if rows:
                due_in = min(row.due for row in rows) - time.time()
                self._retry_window.note_parked(max(0, due_in), now)
            self.is_full = disk.outage is not None
            self.file.note_write(disk, rows, removed)
        self._commit_at = NEVER


def _by_urgency(events: list[Event]) -> SinkEvents:
    """As retries, alerts are not handed back for having to wait."""
    urgent = [event for event in events if event.ref.is_urgent]
    return SinkEvents([e for e in events if not e.ref.is_urgent] if urgent else events, urgent)
