"""Has the store delete expired rows and shrink, in small steps. Saving never depends on it."""

from pipeline.flow import NEVER
from pipeline.stages.status import Status
from pipeline.store.jobs import Expire, Expired, ExpiryFailed

_STEP = 500
_INTERVAL = 2.0
_PAUSE_AFTER_FAULT = 5.0
_SLOW_STEP = 600.0


class Retention:
    """With `days` at 0 the store only shrinks, since erasing a tenant frees space too."""

    def __init__(self, days: float, max_saved: int, status: Status) -> None:
        """`max_saved` is the most that can be saved between two steps that follow at once."""
        self._days = days
        self._max_saved = max_saved
        self._status = status
        self._saved_since_step = 0
        self._began_at = -NEVER
        self.due_at = -NEVER

    @property
    def is_running(self) -> bool:
        return self.due_at == NEVER

    def note_saved(self, count: int) -> None:
        self._saved_since_step += count

    def warn_if_slow(self, now: float) -> None:
        if self.is_running and now > self._began_at + _SLOW_STEP:
            warning = "the store has been deleting old rows for over 10 minutes, and may be stuck"
            self._status.warnings["retention"] = warning

    def next_job(self, now: float, unix_time: float) -> Expire:
        # Each step may delete more than was saved since the last, so it keeps up under any load.
        limit = _STEP + min(self._saved_since_step, self._max_saved)
        cutoff_us = round((unix_time - self._days * 86400) * 1e6) if self._days else None
        self._saved_since_step = 0
        self._began_at = now
        self.due_at = NEVER
        return Expire(cutoff_us, limit)

    def receive(self, reply: Expired | ExpiryFailed, now: float) -> None:
        status = self._status
        if isinstance(reply, ExpiryFailed):
            if self._days:
                status.warnings["retention"] = f"retention fails, so old rows stay: {reply.error}"
                status.repeating("retention_failed", error=str(reply.error))
            self.due_at = now + _PAUSE_AFTER_FAULT
            return
        status.warnings.pop("retention", None)
        if reply.shrinking.obstacle:
            status.warnings["retention"] = reply.shrinking.obstacle
        status.counts["entries_expired",] += reply.deleted
        has_more = reply.deleted >= _STEP or reply.shrinking.has_more
        self.due_at = now if has_more else self._began_at + _INTERVAL
