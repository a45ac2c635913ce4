"""When to have the private Redis rewrite its append-only log, so that finished entries leave it.

A rewrite writes all that Redis holds, however little was finished. So each one is paid for first,
by the traffic since the last one or by the time that has passed.
"""

from msgspec import Struct

from pipeline.flow import NEVER

_IDLE_AFTER = 2.0
_LONGEST_WAIT_FOR_IDLE = 60.0
_RETRY_INTERVAL = 60.0
# A rewrite may write this many bytes for each byte appended, and for each second, since the last.
_PER_BYTE = 2
_PER_SECOND = 100_000


class LogState(Struct):
    deletions: int  # the calls that have removed entries since Redis started
    appended: int  # bytes since the last rewrite
    cost: int  # about the bytes that a rewrite would write, beyond those appended
    is_rewriting: bool = False
    has_failed: bool = False  # whether the last rewrite did


class RewriteSchedule:
    def __init__(self, *, is_stale: bool) -> None:
        """With `is_stale`, the log may hold entries that were finished before Redis started."""
        self._deletions = 0
        self._deleted_at = -NEVER
        self._stale_since = -NEVER if is_stale else NEVER
        self._began_at = -NEVER
        self._failed_at = -NEVER
        self._is_under_way = False

    @property
    def is_clean(self) -> bool:
        """Whether the log held no finished entry when it was last observed."""
        return self._stale_since == NEVER and not self._is_under_way

    def observe(self, log: LogState, now: float) -> bool:
        """Returns True if the rewrite that was begun has just failed."""
        if log.deletions != self._deletions:
            self._deletions = log.deletions
            self._deleted_at = now
            self._stale_since = min(self._stale_since, now)
        if not self._is_under_way or log.is_rewriting:
            return False
        self._is_under_way = False
        if log.has_failed:
            self.fail(now)
        return log.has_failed

    def is_due(self, log: LogState, now: float, *, is_stopping: bool) -> bool:
        if self._stale_since == NEVER or log.is_rewriting:
            return False
        if is_stopping:
            return True
        if now < self._failed_at + _RETRY_INTERVAL:
            return False
        paid = (now - self._began_at) * _PER_SECOND
        if now >= self._deleted_at + _IDLE_AFTER:
            return log.cost <= paid + log.appended * _PER_BYTE
        # A steady trickle never lets the node go idle. Under load, Redis rewrites by itself.
        has_waited = now >= self._stale_since + _LONGEST_WAIT_FOR_IDLE
        return has_waited and log.cost + log.appended <= paid

    def begin(self, now: float) -> None:
        self._is_under_way = True
        self._began_at = now
        self._stale_since = NEVER

    def fail(self, now: float) -> None:
        self._failed_at = now
        self._stale_since = min(self._stale_since, now)
