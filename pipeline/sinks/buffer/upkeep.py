"""Keeps a sink's buffer usable: opens it, shrinks it, and replaces it if it is damaged or gone."""

from collections.abc import Callable
from pathlib import Path

from pipeline.common.sqlite import DamagedError
from pipeline.errors import NeedsPersonError, OutageError
from pipeline.flow import NEVER
from pipeline.sinks.buffer.disk import DiskBuffer
from pipeline.sinks.buffer.recovery import Recovery, copy_removed, set_damaged_aside
from pipeline.sinks.buffer.rows import SPENT, Stored

REST_AFTER_FAULT = 1.0
_CHECK_INTERVAL = 1.0


class Upkeep:
    """`on_replaced` hears that the ids of rows mean nothing any more."""

    def __init__(self, path: Path, on_replaced: Callable[[], None]) -> None:
        self._path = path
        self._on_replaced = on_replaced
        self._disk: DiskBuffer | None = None
        self._recovery = Recovery(path)
        self.due_at = -NEVER
        self.stored = 0  # the events that wait to be sent
        self.used_bytes = 0
        self.has_spent = False
        self._may_shrink = False
        self._has_counted = False
        self.outage: OutageError | None = None
        self.news: list[tuple[str, dict[str, object]]] = []  # log events, for the owner

    @property
    def is_counted(self) -> bool:
        """Whether `stored` is all that there is to send."""
        return self._has_counted and self._recovery.is_done

    def use(self, action: Callable[[DiskBuffer], None]) -> bool:
        """Returns False if the disk needs a rest."""
        try:
            try:
                action(self._disk or self._open())
            except DamagedError as error:
                self._drop_disk()
                kept = set_damaged_aside(self._path)
                self._recover("buffer_damaged", f"{error.cause}; it is kept as {kept.name}")
        except OutageError as error:
            self.outage = error
            return False
        except OSError as error:
            cause = f"the buffer {self._path}: {error.strerror}"
            self.outage = NeedsPersonError(cause, "mend its folder or its disk")
            return False
        return True

    def note_write(self, disk: DiskBuffer, rows: list[Stored], removed: int = 0) -> None:
        spent = sum(row.due == SPENT for row in rows)
        self.stored += sum(row.id is None for row in rows) - spent - removed
        self.used_bytes = disk.used_bytes()
        self.outage = disk.outage
        self.has_spent |= spent > 0
        self._may_shrink |= removed + spent > 0
        self._check_place(disk)

    def step(self, now: float) -> None:
        if now >= self.due_at:
            self.due_at = now + _CHECK_INTERVAL
            self.use(self._work)

    def close(self) -> int:
        """Returns how many events are lost, for being nowhere but in memory."""
        lost: list[int] = []
        if self._disk:
            self.use(lambda disk: lost.append(disk.count_unwritten()))
            self.use(self._check_place)
            self._drop_disk()
        return sum(lost)

    def _open(self) -> DiskBuffer:
        disk = DiskBuffer(self._path, create=True)
        self._disk = disk
        self.stored = disk.count()
        self.used_bytes = disk.used_bytes()
        self.has_spent = disk.count(spent=True) > 0
        self._may_shrink = True
        self.outage = None
        self._has_counted = True
        return disk

    def _work(self, disk: DiskBuffer) -> None:
        """One small step of whatever is most pressing."""
        if disk.outage:
            self._catch_up(disk)
        elif not self._recovery.is_done:
            self.note_write(disk, self._recovery.step(disk))
            if self._recovery.is_done:
                self.news.append(("buffer_recovered", {"events": self._recovery.moved}))
        elif self._may_shrink:
            self._may_shrink = disk.give_space_back()
            self.used_bytes = disk.used_bytes()
        else:
            self._check_place(disk)
            return
        self.due_at = -NEVER

    def _catch_up(self, disk: DiskBuffer) -> None:
        if self.stored or disk.count(spent=True):
            disk.catch_up()
            self.outage = disk.outage
            self.has_spent = disk.count(spent=True) > 0
            return
        # All is sent, and this frees the disk without writing to it.
        self._drop_disk()
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._has_counted = True

    def _check_place(self, disk: DiskBuffer) -> None:
        if disk.is_in_place():  # First, or a removal between the two would pass for the log's.
            return
        if disk.is_removed():
            copy_removed(disk)
            self._drop_disk()
            self._recover("buffer_removed", f"the buffer {self._path} was removed or replaced")
        else:
            self._drop_disk()

    def _drop_disk(self) -> None:
        if self._disk:
            self._disk.empty_log()
            self._disk.close()
        self._disk = None
        self.stored = 0
        self._has_counted = False
        self.due_at = -NEVER
        self._on_replaced()

    def _recover(self, event: str, error: str) -> None:
        self._recovery = Recovery(self._path)
        self.news.append((event, {"error": error}))
