"""Finds the entry that keeps crashing a stage.

After repeated crashes the batcher hands on a few entries at a time, the suspects, and names them to
the supervisor. They are cleared when a barrier sent after them has come back through every stage.
If a stage dies first, the crash counts against each, and they go again in smaller sets.

A stage may also die whatever it is given. So an entry is blamed only once it has crashed stages
that had just let another entry through.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from pipeline.flow import NEVER

CRASHES_TO_START = 2
DURATION = 10.0
_SET_SIZES = (256, 16, 1, 1)  # by the crashes that count against its entries
_ALONE = _SET_SIZES.index(1)
CRASHES_TO_BLAME = len(_SET_SIZES)
REASON = f"a stage crashed or hung {CRASHES_TO_BLAME} times while handling this entry"

T = TypeVar("T")


class Suspicion(Struct, frozen=True):
    crashes: int = 0
    goes_last: bool = False  # It crashed a stage alone, but no other entry had got through.


_NONE = Suspicion()


def barrier_wait(suspicions: Mapping[str, Suspicion] | None) -> float:
    """How long a barrier waits for open requests, whose crash would count against the next set.

    It is short until a crash has counted against an entry, so that a slow sink costs little.
    """
    return 1.0 if suspicions else 0.1


class Quarantine(Generic[T]):
    """Takes what is read before `until`. The culprit was in the window, so it is read first."""

    def __init__(self, suspicions: Mapping[str, Suspicion], until: float) -> None:
        self._suspicions = suspicions
        self._until = until
        self._waiting: deque[tuple[str, T]] = deque()
        self._last: list[tuple[str, T]] = []
        self._barriers_due = 0
        self._any_cleared = False

    def is_active(self, now: float) -> bool:
        return bool(now < self._until or self._waiting or self._last or self._barriers_due)

    def is_culprit(self, message_id: str) -> bool:
        return self._of(message_id).crashes >= CRASHES_TO_BLAME

    def add(self, items: Iterable[tuple[str, T]]) -> None:
        for item in items:
            (self._last if self._of(item[0]).goes_last else self._waiting).append(item)

    def next_suspects(self, barriers: int, now: float) -> list[tuple[str, T]]:
        """None until those before are cleared. These are cleared when `barriers` have come back."""
        if self._any_cleared or (now >= self._until and not self._waiting):
            self._waiting.extendleft(reversed(self._last))
            self._last = []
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

    def hurry(self) -> None:
        """At a stop, nothing waits for other entries to come."""
        self._until = -NEVER

    def count_barriers(self, barriers: int) -> bool:
        """Returns whether these cleared the suspects."""
        self._barriers_due -= barriers
        cleared = barriers > 0 and self._barriers_due == 0
        self._any_cleared |= cleared
        return cleared

    def _of(self, message_id: str) -> Suspicion:
        return self._suspicions.get(message_id, _NONE)

    def _set_size(self, message_id: str) -> int:
        return _SET_SIZES[self._of(message_id).crashes]


class CrashHistory:
    """The supervisor's side: it outlives the stages, so it keeps the counts."""

    _STABLE_AFTER = 5.0
    _FIRST_DELAY = 0.1
    _LONGEST_DELAY = 3.0
    _CRASHES_IN_A_LOOP = 3

    def __init__(self) -> None:
        self.crashes = 0
        self._by_id: dict[str, Suspicion] = {}
        self._suspects: list[str] = []
        self._any_cleared = False  # since the last crash

    def suspicions(self) -> dict[str, Suspicion] | None:
        """What the next batcher starts with; None if it needs no quarantine."""
        return dict(self._by_id) if self.crashes >= CRASHES_TO_START else None

    def is_looping(self, up_for: float) -> bool:
        held_back = any(suspicion.goes_last for suspicion in self._by_id.values())
        unproven = up_for < self._STABLE_AFTER + DURATION * held_back
        return self.crashes >= self._CRASHES_IN_A_LOOP and unproven

    def suspect(self, message_ids: list[str]) -> None:
        """Any news from the batcher clears the suspects before."""
        for cleared in self._suspects:
            self._by_id.pop(cleared, None)
            self._any_cleared = True
        self._suspects = message_ids

    def forget_suspects(self) -> None:
        """For a restart that is no crash: they are neither cleared nor blamed."""
        self._suspects = []
        self._any_cleared = False

    def crashed(self, worked_for: float, *, in_outage: bool) -> float:
        """Returns the seconds to wait before a restart."""
        if worked_for > self._STABLE_AFTER and not self._suspects:
            self.crashes = 0
            self._by_id = {}
        if not in_outage:  # In an outage the suspects are stuck through no fault of their own.
            for message_id in set(self._suspects):
                crashes = self._by_id.get(message_id, _NONE).crashes
                unproven = crashes == _ALONE and not self._any_cleared
                self._by_id[message_id] = Suspicion(crashes + (not unproven), unproven)
        self.forget_suspects()
        self.crashes += 1
        return min(self._FIRST_DELAY * 2.0 ** min(self.crashes - 1, 16), self._LONGEST_DELAY)
