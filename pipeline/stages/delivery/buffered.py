"""Sends one sink's events through a disk buffer.

To the collector, an event is accepted once the buffer has it. From then on the buffer stands in for
the broker: an event that fails or is deferred goes back to it, and is read out again as a retry.
"""

from collections import deque
from collections.abc import Callable
from itertools import filterfalse

from msgspec.structs import replace

from pipeline.flow import NEVER
from pipeline.flow.outbox import Limits, Outbox
from pipeline.flow.retry import RetryPolicy
from pipeline.flow.retry_window import RetryWindow
from pipeline.flow.work import Event, Outcome, Result, SinkEvents
from pipeline.sinks.buffer.requests import (
    AddRows,
    BufferReply,
    BufferRequest,
    BufferState,
    CloseBuffer,
    DeleteRows,
    Maintain,
    RecordSends,
    TakeRows,
)
from pipeline.sinks.buffer.rows import BLOCKED, SPENT, URGENT, Stored
from pipeline.sinks.interface import SinkSettings
from pipeline.stages.delivery.sender import Outcomes, Sender
from pipeline.stages.status import Status
from pipeline.telemetry.model import SinkState

_BUFFERED = Result(Outcome.ACCEPTED, "buffered")
# The results of sends are written this often, so a crash repeats the sends of this long at most.
_RECORD_INTERVAL = 0.1
_MAINTAIN_INTERVAL = 1.0
_PAUSE_AFTER_FAULT = 1.0
_ROW_OVERHEAD_BYTES = 200


class BufferedSender(Sender):
    """It makes one request to the buffer at a time, and takes the kinds of request in rotation."""

    def __init__(
        self,
        settings: SinkSettings,
        batch_lines: int,
        limits: Limits,
        policy: RetryPolicy,
        outbox: Outbox,
        status: Status,
        actions: list[object],
    ) -> None:
        super().__init__(settings, outbox, status, actions)
        self._settings = settings
        self._batch_lines = batch_lines
        self._limits = limits
        self._policy = policy
        self._chores = deque([self._maintain, self._admit, self._read, self._record])
        self._request: BufferRequest | None = None
        self._state = BufferState()
        self._unix_offset = 0.0
        self._outcomes: Outcomes = []
        # These events are not acked yet. The first `_admitting` of them are being added.
        self._offered: deque[Event] = deque()
        self._admitting = 0
        self._for_memory: list[Stored] = []
        self._unrecorded: list[Stored] = []
        self._deletions: deque[DeleteRows] = deque()
        self._is_full = False
        self._is_stopping = False
        self._is_closed = False
        self._maintain_at = -NEVER
        self._record_at = NEVER
        # A disk that is too full to add to can still be read and emptied, so these two differ.
        self._admit_from = -NEVER
        self._use_from = -NEVER
        self._forget_row_ids()

    @property
    def is_dropping(self) -> bool:
        return bool(self._deletions)

    def offer(self, events: SinkEvents, now: float) -> None:
        self._offered.extend(events.all())

    def drop(self, test: Callable[[Event], bool], result: Result) -> None:
        super().drop(test, result)
        if dropped := list(filter(test, self._offered)):
            self._outcomes.append((result, dropped))
            self._offered = deque(filterfalse(test, self._offered))
        self._deletions.append(DeleteRows(self.sink, test))

    def step(self, now: float, *, is_stopping: bool) -> Outcomes:
        self._is_stopping = is_stopping
        self._send(now)
        if not (self._request or self._is_closed):
            self._start(self._next_request(now))
            self._send(now)  # Events may have gone to the outbox without the disk.
        outcomes = self._outcomes
        self._outcomes = []
        return outcomes

    def close(self) -> bool:
        if not (self._request or self._offered or self._is_closed):
            self._start(CloseBuffer(self.sink, self._unrecorded, self._delivered_ids))
        return self._is_closed

    def wake_at(self, now: float) -> float:
        read_at = now if self._deletions else self._window.read_at()
        use_at = max(min(NEVER if self._is_stopping else read_at, self._record_at), self._use_from)
        may_fit = self._offered and (not self._is_full or now < self._admit_from)
        admit_at = self._admit_from if may_fit else NEVER
        maintain_at = NEVER if self._is_stopping else self._maintain_at
        return min(super().wake_at(now), use_at, admit_at, maintain_at)

    def describe(self, now: float) -> SinkState:
        return replace(
            super().describe(now),
            buffered=self._state.events,
            buffer_bytes=self._state.used_bytes,
            buffer_full=self._is_full,
            buffer_uncounted=not self._state.is_counted,
            buffer_down=not self._state.is_counted and self._state.outage is not None,
        )

    def note_reply(self, reply: BufferReply, now: float) -> None:
        request = self._request
        self._request = None
        self._note_state(reply, now)
        match request:
            case AddRows():
                self._note_added(reply, now)
            case Maintain() | None:
                self._maintain_at = now + _MAINTAIN_INTERVAL
            case CloseBuffer():
                self._is_closed = True
                if reply.lost:
                    self.count_drop("buffer_full", reply.lost)
            case _ if reply.has_failed:
                self._use_from = now + _PAUSE_AFTER_FAULT
        if reply.is_done:
            self._apply_result(request, reply, now)
        if reply.was_replaced:
            self._forget_row_ids()
        if reply.needs_maintenance:
            self._maintain_at = now
        if reply.has_unblocked:
            self._window.note_parked(0, now)

    def _apply_result(self, request: BufferRequest | None, reply: BufferReply, now: float) -> None:
        match request:
            case TakeRows():
                self._note_taken(reply, request.wanted.is_probe, now)
            case RecordSends():
                self._note_recorded(request, now)
            case DeleteRows():
                self._deletions.popleft()
                if reply.deleted_to is not None:
                    self._deletions.appendleft(replace(request, after=reply.deleted_to))

    def _note_state(self, reply: BufferReply, now: float) -> None:
        self._state = reply.state
        self._unix_offset = reply.unix_time - now
        self._status.set_outage(f"buffer {self.sink}", reply.state.outage)
        for event, fields in reply.log_events:
            log = self._status.error if "error" in fields else self._status.info
            log(event, sink=self.sink, **fields)

    def _forget_row_ids(self) -> None:
        """The file has been replaced, so a row that was read from the old one counts as new."""
        limits = self._limits
        self._window = RetryWindow[int](
            limits.share, limits.share_bytes, self._batch_lines, self.outbox.circuit
        )
        # The key is the id() of an event that was read from the disk.
        self._row_ids: dict[int, int] = {}
        self._delivered_ids: list[int] = []
        self._deletions = deque(replace(request, after=0) for request in self._deletions)
        for row in self._unrecorded:
            row.id = None

    def _next_request(self, now: float) -> BufferRequest | None:
        for _ in range(len(self._chores)):
            self._chores.rotate(-1)
            if request := self._chores[-1](now):
                return request
        return None

    def _start(self, request: BufferRequest | None) -> None:
        if request:
            self._request = request
            self._actions.append(request)

    def _maintain(self, now: float) -> BufferRequest | None:
        return Maintain(self.sink) if now >= self._maintain_at and not self._is_stopping else None

    def _admit(self, now: float) -> BufferRequest | None:
        if not self._offered:
            return None
        if now >= self._admit_from:
            fitting = self._fitting()
            rows = [Stored.of(event) for event in fitting]
            # An ordered sink's alerts always go to the disk, which lets them out one at a time.
            is_ordered = self._settings.ordered
            blocked = [
                replace(row, due=BLOCKED) for row in rows if is_ordered and row.due == URGENT
            ]
            rows = [row for row in rows if row.due != URGENT] if blocked else rows
            in_memory = self.outbox.room_for(fitting) if self._may_skip_disk() else 0
            self._admitting = len(fitting)
            self._for_memory = rows[:in_memory]
            if for_disk := blocked + rows[in_memory:]:
                return AddRows(self.sink, for_disk)
            self._ack_admitted(now)
        self._apply_when_full()
        return None

    def _fitting(self) -> list[Event]:
        room = self._settings.buffer_bytes - self._state.used_bytes
        fitting: list[Event] = []
        for event in self._offered:
            room -= event.size + _ROW_OVERHEAD_BYTES
            # An event that is larger than the whole buffer goes in when that is empty.
            if room < 0 and (fitting or self._state.events):
                break
            fitting.append(event)
        return fitting

    def _may_skip_disk(self) -> bool:
        is_spilling = any(row.id is None for row in self._unrecorded)
        has_trouble = is_spilling or self.outbox.circuit.is_open or self._state.outage
        return not (self._settings.buffer_reliable or has_trouble)

    def _note_added(self, reply: BufferReply, now: float) -> None:
        if reply.is_done:
            self._window.note_parked(0, now)
            self._ack_admitted(now)
        elif reply.has_failed:
            self._admit_from = now + _PAUSE_AFTER_FAULT
            self._is_full = True
        self._apply_when_full()

    def _ack_admitted(self, now: float) -> None:
        self._add_to_outbox(SinkEvents([row.event(self.sink) for row in self._for_memory]), now)
        self._for_memory = []
        if admitted := [self._offered.popleft() for _ in range(self._admitting)]:
            self._outcomes.append((_BUFFERED, admitted))
        self._is_full = bool(self._offered)

    def _apply_when_full(self) -> None:
        """Applies `when_full` to the events that the buffer has no room for."""
        when_full = self._settings.when_full
        if self._offered and (self._is_stopping or (self._is_full and when_full != "block")):
            outcome = Outcome.DROPPED if when_full == "drop" and self._is_full else Outcome.DEFERRED
            self._outcomes.append((Result(outcome, "buffer_full"), list(self._offered)))
            self._offered.clear()

    def _read(self, now: float) -> BufferRequest | None:
        if self._is_stopping or now < self._use_from:
            return None
        if self._deletions:  # Nothing is read until the dropped rows are gone, unwritten ones too.
            return self._record_now() or self._deletions[0]
        if now < self._window.read_at():
            return None
        return TakeRows(self.sink, self._window.wanted(), has_digests=self._digests is not None)

    def _note_taken(self, reply: BufferReply, is_probe: bool, now: float) -> None:
        window = self._window
        rows = reply.taken.rows
        window.note_taken(
            {id_: len(row.body) for id_, row in rows.items()}, reply.taken.next_due_in, now
        )
        events = [row.event(self.sink) for row in rows.values()]
        self._row_ids.update(zip(map(id, events), rows, strict=True))
        for_digest: list[Event] = []
        others: list[Event] = []
        for row_id, event in zip(rows, events, strict=True):
            (for_digest if row_id in reply.taken.digest_ids else others).append(event)
        offered = SinkEvents(probes=others) if is_probe else _by_urgency(others)
        self._add_to_outbox(replace(offered, for_digest=for_digest), now)
        if window.is_full and len(window.held) < self._batch_lines:
            self.outbox.flush()  # No more can be read, so a partial batch must not wait.

    def _send(self, now: float) -> None:
        for result, events in super().step(now, is_stopping=self._is_stopping):
            for event in events:
                self._note_result(result, event, now)
            if self._unrecorded or self._delivered_ids:
                self._record_at = min(self._record_at, now + _RECORD_INTERVAL)

    def _note_result(self, result: Result, event: Event, now: float) -> None:
        row_id = self._row_ids.pop(id(event), None)
        if result.outcome in (Outcome.ACCEPTED, Outcome.DROPPED):
            if row_id is not None:
                self._delivered_ids.append(row_id)
            return
        next_try = self._policy.next_try(event.ref, result)
        row = replace(Stored.of(event), id=row_id, tries=next_try.tries)
        if next_try.given_up:
            row.due = SPENT
            row.reply = result.reply
        elif next_try.delay is not None:
            row.due = now + self._unix_offset + next_try.delay
            row.reply = result.reply
        self._unrecorded.append(row)

    def _record(self, now: float) -> BufferRequest | None:
        blocks_reading = self._window.is_held_up_by(len(self._delivered_ids))
        is_due = self._is_stopping or blocks_reading or now >= self._record_at
        return self._record_now() if is_due and now >= self._use_from else None

    def _record_now(self) -> RecordSends | None:
        if not (self._unrecorded or self._delivered_ids):
            self._record_at = NEVER
            return None
        return RecordSends(self.sink, list(self._unrecorded), list(self._delivered_ids))

    def _note_recorded(self, request: RecordSends, now: float) -> None:
        rows = request.rows
        del self._unrecorded[: len(rows)]
        del self._delivered_ids[: len(request.delivered_ids)]
        self._window.release([*request.delivered_ids, *(row.id for row in rows if row.id)], now)
        if rows:
            due_in = min(row.due for row in rows) - (now + self._unix_offset)
            self._window.note_parked(max(0, due_in), now)
        self._is_full = self._state.is_in_memory
        if not (self._unrecorded or self._delivered_ids):
            self._record_at = NEVER


def _by_urgency(events: list[Event]) -> SinkEvents:
    """Alerts go as retries, since the outbox would hand a fresh alert back if it had to wait."""
    urgent = [event for event in events if event.ref.is_urgent]
    fresh = [event for event in events if not event.ref.is_urgent] if urgent else events
    return SinkEvents(fresh=fresh, retries=urgent)
