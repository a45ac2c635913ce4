"""Finds the entry that keeps crashing a stage.

After repeated crashes the batcher hands on a few entries at a time, the suspects, and names them to
the supervisor. They are cleared when a barrier sent after them has come back through every stage.
If a stage dies first, the crash counts against each, and they go again in smaller sets.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

CRASHES_TO_START = 2
DURATION = 10.0
_SET_SIZES = (256, 16, 1, 1)  # by the crashes that count against its entries
CRASHES_TO_BLAME = len(_SET_SIZES)
REASON = f"a stage crashed or hung {CRASHES_TO_BLAME} times while handling this entry"

T = TypeVar("T")


class Quarantine(Generic[T]):
    """Takes what is read before `until`. The culprit was in the window, so it is read first."""

    def __init__(self, crashes_by_id: Mapping[str, int], until: float) -> None:
        self._crashes, self._until = crashes_by_id, until
        self._waiting: deque[tuple[str, T]] = deque()
        self._barriers_due = 0

    def is_active(self, now: float) -> bool:
        return bool(now < self._until or self._waiting or self._barriers_due)

    def is_culprit(self, message_id: str) -> bool:
        return self._crashes.get(message_id, 0) >= CRASHES_TO_BLAME

    def add(self, items: Iterable[tuple[str, T]]) -> None:
        self._waiting.extend(items)

    def next_suspects(self, barriers: int) -> list[tuple[str, T]]:
        """None until those before are cleared. These are cleared when `barriers` have come back."""
        if self._barriers_due or not self._waiting:
            return []
        suspects = [self._waiting.popleft()]
        size = self._set_size(suspects[0][0])
        while (
            self._waiting and len(suspects) < size and self._set_size(self._waiting[0][0]) == size
        ):
            suspects.append(self._waiting.popleft())
        self._barriers_due = barriers
        return suspects

    def count_barriers(self, barriers: int) -> bool:
        """Returns whether these cleared the suspects."""
        self._barriers_due -= barriers
        return barriers > 0 and self._barriers_due == 0

    def _set_size(self, message_id: str) -> int:
        return _SET_SIZES[self._crashes.get(message_id, 0)]


class CrashHistory:
    """The supervisor's side: it outlives the stages, so it keeps the counts."""

    _STABLE_AFTER = 5.0
    _FIRST_DELAY, _LONGEST_DELAY = 0.1, 3.0

    def __init__(self) -> None:
        self.crashes = 0
        self._by_id: dict[str, int] = {}
        self._suspects: list[str] = []

    def crashes_by_id(self) -> dict[str, int] | None:
        """What the next batcher starts with; None if it needs no quarantine."""
        return dict(self._by_id) if self.crashes >= CRASHES_TO_START else None

    def suspect(self, message_ids: list[str]) -> None:
        """Any news from the batcher clears the suspects before."""
        for cleared in self._suspects:
            self._by_id.pop(cleared, None)
        self._suspects = message_ids

    def crashed(self, worked_for: float, *, in_outage: bool) -> float:
        """Returns the seconds to wait before a restart."""
        if worked_for > self._STABLE_AFTER and not self._suspects:
            self.crashes, self._by_id = 0, {}
        if not in_outage:  # In an outage the suspects are stuck through no fault of their own.
            for message_id in set(self._suspects):
                self._by_id[message_id] = self._by_id.get(message_id, 0) + 1
        self._suspects = []
        self.crashes += 1
        return min(self._FIRST_DELAY * 2.0 ** min(self.crashes - 1, 16), self._LONGEST_DELAY)
