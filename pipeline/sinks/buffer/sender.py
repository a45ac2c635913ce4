"""A sender whose ack point is a disk buffer.

To the collector, an event is accepted once the buffer has it. From there the buffer stands in for
the broker: what the outbox nacks or defers goes back to it, and a lane reads it out again.
"""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from pipeline.errors import LogmqError, UnavailableError
from pipeline.flow import NEVER
from pipeline.flow.backoff import RetryPolicy
from pipeline.flow.lane import Lane
from pipeline.flow.outbox import Limits
from pipeline.flow.work import Consignment, Fate, Parcel, Result
from pipeline.sinks.buffer.disk import SPENT, DamagedError, DiskBuffer, Stored, set_aside
from pipeline.sinks.interface import SinkSettings
from pipeline.sinks.sender import Sender, Settled

_BUFFERED = Result(Fate.ACCEPTED, "buffered")
_COMMIT_INTERVAL = 0.1  # for the results of sends; a crash repeats at most this much
_REST_AFTER_FAULT = 1.0
_ROW_OVERHEAD = 200


class BufferedSender:
    """`on_fault` hears of each disk error, and of None when the disk works again."""

    def __init__(
        self,
        sender: Sender,
        sink: SinkSettings,
        batch_lines: int,
        limits: Limits,
        path: Path,
        policy: RetryPolicy,
        on_fault: Callable[[LogmqError | None], None],
    ) -> None:
        self._sender, self._limits, self._path = sender, limits, path
        self._sink, self._batch_lines = sink, batch_lines
        self._policy, self._on_fault = policy, on_fault
        self.outbox, self.transport = sender.outbox, sender.transport
        self._disk: DiskBuffer | None = None
        self._lane = self._new_lane()
        self._offered: deque[Parcel] = deque()  # not acked yet
        self._read: dict[str, Parcel] = {}  # from the disk, and now in the outbox
        self._unwritten: list[Stored] = []
        self._delivered: list[int] = []
        self._commit_at = self._shrink_at = NEVER
        self._admit_from = self._chores_from = -NEVER
        self.stored = self.used_bytes = 0
        self.is_full = self.has_spent = self._surrendered = False

    @property
    def in_memory(self) -> int:
        """Acked events that are not on disk, as far as the outbox has let go of them."""
        return sum(event.id is None for event in self._unwritten)

    def offer(self, consignment: Consignment, now: float) -> None:
        self._offered.extend(consignment.retries + consignment.probes + consignment.fresh)

    def pump(self, now: float, *, surrender: bool = False) -> Settled:
        settled: Settled = []
        self._surrendered = surrender
        # A disk too full to add to may still be read and emptied, so the two rest separately.
        if now >= self._admit_from and not self._try(lambda disk: self._admit(disk, settled, now)):
            self._admit_from = now + _REST_AFTER_FAULT
        if not surrender:
            self._chore(self._feed, now)
        for result, parcels in self._sender.pump(now, surrender=surrender):
            self._note(result, parcels, now)
        if surrender or now >= self._commit_at or self._lane.is_starved_by(len(self._delivered)):
            self._chore(self._commit, now)
        if now >= self._shrink_at:
            self._chore(self._shrink, now)
        return settled + self._overflow(surrender)

    def wake_at(self, now: float) -> float:
        feed_at = NEVER if self._surrendered else self._lane.ask_at()
        chores_at = max(min(feed_at, self._commit_at, self._shrink_at), self._chores_from)
        may_fit = self._offered and (not self.is_full or now < self._admit_from)
        return min(self._sender.wake_at(now), chores_at, self._admit_from if may_fit else NEVER)

    def _new_lane(self) -> Lane:
        limits = self._limits
        return Lane(limits.share, limits.share_bytes, self._batch_lines, self.outbox.circuit)

    def _chore(self, action: Callable[[DiskBuffer, float], None], now: float) -> None:
        if now >= self._chores_from and not self._try(lambda disk: action(disk, now)):
            self._chores_from = now + _REST_AFTER_FAULT

    def _try(self, action: Callable[[DiskBuffer], None]) -> bool:
        """Returns False if the disk needs a rest."""
        try:
            action(self._disk or self._open())
        except DamagedError as error:
            self._replace_disk(error)
        except UnavailableError as error:
            self.is_full = True
            self._on_fault(error)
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
        self._lane = self._new_lane()
        self._read.clear()
        self._delivered.clear()
        for event in self._unwritten:
            event.id = None
        self._on_fault(DamagedError(f"{error}; it is kept as {kept.name}"))

    def _admit(self, disk: DiskBuffer, settled: Settled, now: float) -> None:
        if not self._offered:
            return
        room = self._sink.buffer_bytes - self.used_bytes
        fitting: list[Parcel] = []
        for parcel in self._offered:
            room -= parcel.size + _ROW_OVERHEAD
            if room < 0 and (fitting or self.stored):  # One too large for it goes alone.
                break
            fitting.append(parcel)
        events = [Stored.of(parcel) for parcel in fitting]
        in_memory = 0
        if not (self._sink.buffer_reliable or self.outbox.circuit.is_open or self.in_memory):
            in_memory = self.outbox.room_for(fitting)
        if events[in_memory:]:
            self._write(disk, events[in_memory:], [], now)
        copies = [event.parcel(self._sink.name) for event in events[:in_memory]]
        self._sender.offer(Consignment(fresh=copies), now)
        for _ in fitting:
            self._offered.popleft()
        self.is_full = bool(self._offered)
        if fitting:
            settled.append((_BUFFERED, fitting))

    def _overflow(self, surrender: bool) -> Settled:
        """What the buffer had no room for."""
        blocks = self._sink.when_full == "block"
        if not self._offered or not (surrender or (self.is_full and not blocks)):
            return []
        drops = self._sink.when_full == "drop" and self.is_full
        parcels = list(self._offered)
        self._offered.clear()
        return [(Result(Fate.DROPPED if drops else Fate.DEFERRED, "buffer_full"), parcels)]

    def _feed(self, disk: DiskBuffer, now: float) -> None:
        lane = self._lane
        if (ask := lane.ask(now)) is None:
            return
        unix_time = time.time()
        events = disk.take(ask, lane.held, unix_time)
        parcels = [event.parcel(self._sink.name) for event in events]
        more = len(parcels) == ask.count or sum(parcel.size for parcel in parcels) >= ask.bytes
        due_in = 0 if more else disk.next_due_in(unix_time)
        lane.took({parcel.label.ticket: parcel.size for parcel in parcels}, due_in, now)
        self._read |= {parcel.label.ticket: parcel for parcel in parcels}
        consignment = Consignment(probes=parcels) if ask.probe else Consignment(fresh=parcels)
        self._sender.offer(consignment, now)
        if lane.ask_at() == NEVER and len(lane.held) < self._batch_lines:
            self.outbox.flush()  # The lane is the window here, and no more can come.

    def _note(self, result: Result, parcels: list[Parcel], now: float) -> None:
        for parcel in parcels:
            event = Stored.of(parcel)
            if self._read.get(parcel.label.ticket) is parcel:
                event.id = int(self._read.pop(parcel.label.ticket).label.ticket)
            if result.fate is Fate.ACCEPTED:
                if event.id is not None:
                    self._delivered.append(event.id)
                continue
            if result.fate is not Fate.DEFERRED:
                event.tries, event.reply = event.tries + 1, result.reply
                delay = self._policy.delay(event.tries, result.retry_after)
                event.due = SPENT if self._policy.is_spent(event.tries) else time.time() + delay
            self._unwritten.append(event)
        if self._unwritten or self._delivered:
            self._commit_at = min(self._commit_at, now + _COMMIT_INTERVAL)

    def _commit(self, disk: DiskBuffer, now: float) -> None:
        if self._unwritten or self._delivered:
            self._write(disk, self._unwritten, self._delivered, now)
            rows = self._delivered + [event.id for event in self._unwritten if event.id is not None]
            self._lane.release([str(row) for row in rows], now)
            self._unwritten, self._delivered = [], []
            self._shrink_at = min(self._shrink_at, now + 1)
            self.is_full = False
        self._commit_at = NEVER

    def _write(self, disk: DiskBuffer, events: list[Stored], remove: list[int], now: float) -> None:
        disk.write(events, remove)
        spent = sum(event.due == SPENT for event in events)
        self.stored += sum(event.id is None for event in events) - spent - len(remove)
        self.used_bytes = disk.used_bytes()
        self.has_spent |= spent > 0
        if events:
            self._lane.parked(max(0, min(event.due for event in events) - time.time()), now)
        self._on_fault(None)

    def _shrink(self, disk: DiskBuffer, now: float) -> None:
        self._shrink_at = now + 0.05 if disk.give_space_back() else NEVER
        self.used_bytes = disk.used_bytes()
