"""Answers the requests to one sink's buffer, and keeps its file usable.

It opens the file, shrinks it, and replaces it if it is damaged or removed.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipeline.common.clock import Clock
from pipeline.common.sqlite import DamagedError
from pipeline.errors import NeedsPersonError, OutageError
from pipeline.flow.retry_window import Wanted
from pipeline.flow.work import GATHERED
from pipeline.sinks.buffer.disk import DiskBuffer
from pipeline.sinks.buffer.order import Order
from pipeline.sinks.buffer.recovery import Recovery, copy_removed, set_damaged_aside
from pipeline.sinks.buffer.requests import (
    AddRows,
    BufferReply,
    BufferRequest,
    BufferState,
    CloseBuffer,
    DeleteRows,
    RecordSends,
    TakeRows,
)
from pipeline.sinks.buffer.rows import SPENT, Stored


class BufferFile:
    def __init__(self, path: Path, clock: Clock, *, is_ordered: bool) -> None:
        self._path = path
        self._clock = clock
        self._is_ordered = is_ordered
        self._disk: DiskBuffer | None = None
        self._order = Order(is_ordered=is_ordered)
        self._recovery = Recovery(path)
        self._reply = BufferReply("")
        self._events = 0
        self._used_bytes = 0
        self._has_counted = False
        self._may_shrink = False
        self._outage: OutageError | None = None

    def run(self, request: BufferRequest) -> BufferReply:
        """Raises nothing for a fault of the disk or of the file. The reply says what happened."""
        reply = BufferReply(request.sink, self._clock.time())
        self._reply = reply
        if isinstance(request, CloseBuffer):
            self._close(request)
        else:
            self._use(partial(self._perform, request))
        reply.state = BufferState(
            events=self._events,
            used_bytes=self._used_bytes,
            is_counted=self._has_counted and self._recovery.is_done,
            is_in_memory=bool(self._disk and self._disk.outage),
            outage=self._outage,
        )
        return reply

    def _perform(self, request: BufferRequest, disk: DiskBuffer) -> None:
        match request:
            case AddRows():
                disk.add(request.rows)
                # The events count as added only if the file turns out to be still in place.
                self._note_write(disk, request.rows)
            case TakeRows():
                self._order.unblock_next(disk)
                self._reply.taken = disk.take(request.wanted, self._clock.time())
                if request.has_digests and not request.wanted.is_probe:
                    self._complete_digest(disk, request.wanted)
            case RecordSends() | CloseBuffer():
                self._record(request, disk)
            case DeleteRows():
                rows, self._reply.deleted_to = disk.delete_matching(request.test, request.after)
                self._reply.has_unblocked = self._order.note_finished(row.id or 0 for row in rows)
                self._note_write(disk, [], sum(row.due != SPENT for row in rows))
            case _:
                self._maintain(disk)
        self._reply.is_done = True

    def _complete_digest(self, disk: DiskBuffer, wanted: Wanted) -> None:
        """Adds the alerts that wait behind gathered ones, as far as there is room."""
        taken = self._reply.taken
        gathered = [row_id for row_id, row in taken.rows.items() if row.reply == GATHERED]
        followers = [each for row_id in gathered for each in self._order.followers(row_id)]
        taken.digest_ids = {*gathered, *disk.take_more(taken, followers, wanted)}

    def _record(self, request: RecordSends | CloseBuffer, disk: DiskBuffer) -> None:
        removed = disk.record(self._order.blocked_again(request.rows), request.delivered_ids)
        self._reply.is_done = True  # It must not be written twice, whatever fails from here on.
        spent_ids = [row.id for row in request.rows if row.id and row.due == SPENT]
        self._reply.has_unblocked = self._order.note_finished(request.delivered_ids + spent_ids)
        self._note_write(disk, request.rows, removed)

    def _close(self, request: CloseBuffer) -> None:
        if request.rows or request.delivered_ids:
            self._use(partial(self._record, request))
        if not self._reply.is_done:
            self._reply.lost = sum(row.id is None for row in request.rows)
        if self._disk:
            self._use(self._count_unwritten)
            self._use(self._recover_if_moved)
            self._drop_disk()

    def _count_unwritten(self, disk: DiskBuffer) -> None:
        self._reply.lost += disk.count_unwritten()

    def _use(self, action: Callable[[DiskBuffer], None]) -> None:
        try:
            try:
                action(self._disk or self._open())
            except DamagedError as error:
                self._drop_disk()
                kept = set_damaged_aside(self._path)
                self._recover("buffer_damaged", f"{error.cause}; it is kept as {kept.name}")
        except OutageError as error:
            self._outage = error
            self._reply.has_failed = True
        except OSError as error:
            cause = f"the buffer {self._path}: {error.strerror}"
            self._outage = NeedsPersonError(cause, "repair its folder or its disk")
            self._reply.has_failed = True

    def _open(self) -> DiskBuffer:
        disk = DiskBuffer(self._path, create=True)
        self._disk = disk
        self._events = disk.count()
        self._used_bytes = disk.used_bytes()
        self._reply.has_spent = disk.count(spent=True) > 0
        self._may_shrink = True
        self._outage = None
        self._has_counted = True
        return disk

    def _note_write(self, disk: DiskBuffer, rows: list[Stored], removed: int = 0) -> None:
        spent = sum(row.due == SPENT for row in rows)
        self._events += sum(row.id is None for row in rows) - spent - removed
        self._used_bytes = disk.used_bytes()
        self._outage = disk.outage
        self._reply.has_spent |= spent > 0
        self._may_shrink |= removed + spent > 0
        self._recover_if_moved(disk)

    def _maintain(self, disk: DiskBuffer) -> None:
        """Does one small step of whatever is most pressing."""
        if disk.outage:
            self._catch_up(disk)
        elif not self._recovery.is_done:
            self._note_write(disk, self._recovery.step(disk))
            if self._recovery.is_done:
                self._reply.log_events.append(
                    ("buffer_recovered", {"events": self._recovery.moved})
                )
        elif self._may_shrink:
            self._may_shrink = disk.shrink()
            self._used_bytes = disk.used_bytes()
        else:
            self._recover_if_moved(disk)
            return
        self._reply.needs_maintenance = True

    def _catch_up(self, disk: DiskBuffer) -> None:
        if self._events or disk.count(spent=True):
            disk.catch_up()
            self._outage = disk.outage
            self._reply.has_spent = disk.count(spent=True) > 0
            return
        # Every event is sent, and deleting the file frees the disk without a write to it.
        self._drop_disk()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._has_counted = True

    def _recover_if_moved(self, disk: DiskBuffer) -> None:
        # This test comes first. Otherwise a file that is removed between the two would look as if
        # only its write-ahead log were gone.
        if disk.is_in_place():
            return
        if disk.is_removed():
            copy_removed(disk)
            self._drop_disk()
            self._recover("buffer_removed", f"the buffer {self._path} was removed or replaced")
        else:
            self._drop_disk()

    def _drop_disk(self) -> None:
        if self._disk:
            self._disk.checkpoint()
            self._disk.close()
        self._disk = None
        self._order = Order(is_ordered=self._is_ordered)
        self._events = 0
        self._has_counted = False
        self._reply.was_replaced = True
        self._reply.needs_maintenance = True

    def _recover(self, event: str, error: str) -> None:
        self._recovery = Recovery(self._path)
        self._reply.log_events.append((event, {"error": error}))
