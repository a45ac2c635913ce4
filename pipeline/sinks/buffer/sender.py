"""A sender whose ack point is a disk buffer.

To the collector, an event is accepted once the buffer has it. From there the buffer stands in for
the broker: what the outbox nacks or defers goes back to it, and is read out again as a retry.
"""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from pipeline.common.sqlite import DamagedError
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.outbox import Limits
from pipeline.flow.parked import RetryWindow
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.work import Event, Outcome, Result, SinkEvents
from pipeline.sinks.buffer.disk import SPENT, DiskBuffer, Stored, set_aside
from pipeline.sinks.interface import SinkSettings
from pipeline.sinks.sender import Sender, Settled

_BUFFERED = Result(Outcome.ACCEPTED, "buffered")
_COMMIT_INTERVAL = 0.1  # for the results of sends; a crash repeats at most this much
_REST_AFTER_FAULT = 1.0
_ROW_OVERHEAD = 200


class BufferedSender:
    def __init__(
        self,
        sender: Sender,
        sink: SinkSettings,
        batch_lines: int,
        limits: Limits,
        path: Path,
        policy: RetryPolicy,
    ) -> None:
        self._sender, self._limits, self._path = sender, limits, path
        self._sink, self._batch_lines = sink, batch_lines
        self._policy = policy
        self.outage: OutageError | None = None  # of its disk
        self.damage: list[str] = []  # news of files that it set aside, for the owner to log
        self.outbox, self.transport = sender.outbox, sender.transport
        self._disk: DiskBuffer | None = None
        self._retry_window = self._new_retry_window()
        self._offered: deque[Event] = deque()  # not acked yet
        self._row_ids: dict[int, int] = {}  # by the id() of each event that was read from the disk
        self._unwritten: list[Stored] = []
        self._delivered: list[int] = []
        self._commit_at = self._shrink_at = NEVER
        self._admit_from = self._rest_until = -NEVER
        self.stored = self.used_bytes = 0
        self.is_full = self.has_spent = self._stopping = False

    @property
    def in_memory(self) -> int:
        """Acked events that are not on disk, as far as the outbox has let go of them."""
        return sum(row.id is None for row in self._unwritten)

    def offer(self, offered: SinkEvents, now: float) -> None:
        self._offered.extend(offered.retries + offered.probes + offered.fresh)

    def pump(self, now: float, *, stopping: bool = False) -> Settled:
        settled: Settled = []
        self._stopping = stopping
        # A disk too full to add to may still be read and emptied, so the two rest separately.
        if now >= self._admit_from and not self._try(lambda disk: self._admit(disk, settled, now)):
            self._admit_from = now + _REST_AFTER_FAULT
        if not stopping:
            self._unless_resting(self._read, now)
        for result, events in self._sender.pump(now, stopping=stopping):
            self._note(result, events, now)
        if (
            stopping
            or now >= self._commit_at
            or self._retry_window.is_held_up_by(len(self._delivered))
        ):
            self._unless_resting(self._commit, now)
        if now >= self._shrink_at:
            self._unless_resting(self._shrink, now)
        return settled + self._overflow(stopping)

    def wake_at(self, now: float) -> float:
        read_at = NEVER if self._stopping else self._retry_window.read_at()
        disk_at = max(min(read_at, self._commit_at, self._shrink_at), self._rest_until)
        may_fit = self._offered and (not self.is_full or now < self._admit_from)
        return min(self._sender.wake_at(now), disk_at, self._admit_from if may_fit else NEVER)

    def _new_retry_window(self) -> RetryWindow[int]:
        limits = self._limits
        return RetryWindow(limits.share, limits.share_bytes, self._batch_lines, self.outbox.circuit)

    def _unless_resting(self, action: Callable[[DiskBuffer, float], None], now: float) -> None:
        if now >= self._rest_until and not self._try(lambda disk: action(disk, now)):
            self._rest_until = now + _REST_AFTER_FAULT

    def _try(self, action: Callable[[DiskBuffer], None]) -> bool:
        """Returns False if the disk needs a rest."""
        try:
            action(self._disk or self._open())
        except DamagedError as error:
            self._replace_disk(error)
        except OutageError as error:
            self.is_full, self.outage = True, error
            return False
        return True

    def _open(self) -> DiskBuffer:
        disk = DiskBuffer(self._path, create=True)
        self.stored, self.used_bytes = disk.count(), disk.used_bytes()
        self.has_spent = disk.count(spent=True) > 0
        self._disk, self._shrink_at = disk, -NEVER
        return disk

    def _replace_disk(self, error: DamagedError) -> None:
        kept = set_aside(self._path, str(time.time_ns()))
        if self._disk:
            self._disk.close()
        self._disk = None
        # Row ids mean nothing in the new file, so what was read from the old one counts as new.
        self._retry_window = self._new_retry_window()
        self._row_ids.clear()
        self._delivered.clear()
        for row in self._unwritten:
            row.id = None
        self.damage.append(f"{error.cause}; it is kept as {kept.name}")

    def _admit(self, disk: DiskBuffer, settled: Settled, now: float) -> None:
        if not self._offered:
            return
        room = self._sink.buffer_bytes - self.used_bytes
        fitting: list[Event] = []
        for event in self._offered:
            room -= event.size + _ROW_OVERHEAD
            if room < 0 and (fitting or self.stored):  # One too large for it goes alone.
                break
            fitting.append(event)
        rows = [Stored.of(event) for event in fitting]
        in_memory = 0
        if not (self._sink.buffer_reliable or self.outbox.circuit.is_open or self.in_memory):
            in_memory = self.outbox.room_for(fitting)
        if rows[in_memory:]:
            self._write(disk, rows[in_memory:], [], now)
        copies = [row.event(self._sink.name) for row in rows[:in_memory]]
        self._sender.offer(SinkEvents(fresh=copies), now)
        for _ in fitting:
            self._offered.popleft()
        self.is_full = bool(self._offered)
        if fitting:
            settled.append((_BUFFERED, fitting))

    def _overflow(self, stopping: bool) -> Settled:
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
        rows = window.read(disk, now).items
        events = [row.event(self._sink.name) for row in rows.values()]
        self._row_ids.update(zip(map(id, events), rows, strict=True))
        probing = window.circuit.is_open
        self._sender.offer(SinkEvents(probes=events) if probing else SinkEvents(fresh=events), now)
        if window.read_at() == NEVER and len(window.held) < self._batch_lines:
            self.outbox.flush()  # This is the only window here, and no more can come.

    def _note(self, result: Result, events: list[Event], now: float) -> None:
        for event in events:
            row_id = self._row_ids.pop(id(event), None)
            if result.outcome is Outcome.ACCEPTED:
                if row_id is not None:
                    self._delivered.append(row_id)
                continue
            row, next_try = Stored.of(event), self._policy.next_try(event.ref, result)
            row.id, row.tries = row_id, next_try.tries
            if next_try.given_up:
                row.due, row.reply = SPENT, result.reply
            elif next_try.delay is not None:
                row.due, row.reply = time.time() + next_try.delay, result.reply
            self._unwritten.append(row)
        if self._unwritten or self._delivered:
            self._commit_at = min(self._commit_at, now + _COMMIT_INTERVAL)

    def _commit(self, disk: DiskBuffer, now: float) -> None:
        if self._unwritten or self._delivered:
            self._write(disk, self._unwritten, self._delivered, now)
            rows = self._delivered + [row.id for row in self._unwritten if row.id is not None]
            self._retry_window.release(rows, now)
            self._unwritten, self._delivered = [], []
            self._shrink_at = min(self._shrink_at, now + 1)
            self.is_full = False
        self._commit_at = NEVER

    def _write(self, disk: DiskBuffer, rows: list[Stored], remove: list[int], now: float) -> None:
        disk.write(rows, remove)
        spent = sum(row.due == SPENT for row in rows)
        self.stored += sum(row.id is None for row in rows) - spent - len(remove)
        self.used_bytes = disk.used_bytes()
        self.has_spent |= spent > 0
        if rows:
            self._retry_window.note_parked(max(0, min(row.due for row in rows) - time.time()), now)
        self.outage = None

    def _shrink(self, disk: DiskBuffer, now: float) -> None:
        self._shrink_at = now + 0.05 if disk.give_space_back() else NEVER
        self.used_bytes = disk.used_bytes()
