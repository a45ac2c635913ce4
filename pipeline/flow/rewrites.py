"""Decides when the private Redis rewrites its append-only log, which drops finished entries.

A rewrite writes all that Redis holds, however little was finished. So rewrites have a budget of
bytes, which grows with the traffic and the time since the last one. For example, an idle Redis that
holds 100 MB is rewritten at most every 1,000 s.
"""

from msgspec import Struct

from pipeline.flow import NEVER

_IDLE_AFTER = 2.0
_MAX_WAIT_FOR_IDLE = 60.0
_RETRY_INTERVAL = 60.0
# The budget grows by this many bytes for each byte appended, and for each second.
_BUDGET_PER_BYTE = 2
_BUDGET_PER_SECOND = 100_000


class LogState(Struct):
    deletions: int  # This many calls have removed entries since Redis started.
    appended: int  # This many bytes were appended since the last rewrite.
    cost: int  # A rewrite would write about this many bytes, besides those appended.
    is_rewriting: bool = False
    has_failed: bool = False  # The last rewrite failed.


class RewriteSchedule:
    def __init__(self, *, is_stale: bool) -> None:
        """Pass `is_stale` if the log may hold entries that were finished before Redis started."""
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
        """Takes the log's latest state. Returns True if a rewrite from `begin` has just failed."""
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
        time_budget = (now - self._began_at) * _BUDGET_PER_SECOND
        if now >= self._deleted_at + _IDLE_AFTER:
            return log.cost <= time_budget + log.appended * _BUDGET_PER_BYTE
        # A steady trickle never lets the node go idle. Under load, Redis rewrites by itself.
        has_waited = now >= self._stale_since + _MAX_WAIT_FOR_IDLE
        return has_waited and log.cost + log.appended <= time_budget

    def begin(self, now: float) -> None:
        self._is_under_way = True
        self._began_at = now
        self._stale_since = NEVER

    def fail(self, now: float) -> None:
        self._failed_at = now
        self._stale_since = min(self._stale_since, now)
