"""Finds the poison entry that keeps crashing a stage.

After repeated crashes, the batcher hands on a few entries at a time and names these suspects to the
supervisor. They are cleared when a checkpoint that follows them has come back through every stage.
If a stage dies first, the crash counts against each of them, and they go again in smaller sets: 256
at a time, then 16, then singly. An entry with four crashes against it is dead-lettered.

A stage may also die whatever it is given. So an entry that crashes a stage alone gets the blame
only if some other entry has just got through. For the same reason, only one of a node's batchers
has suspects under way at a time.
"""

from collections import deque
from collections.abc import Collection, Mapping
from typing import Generic, Self, TypeVar

from msgspec import Struct

from pipeline.flow import NEVER

CRASHES_TO_START = 2
DURATION = 10.0
# The index is the number of crashes that count against the entries in the set.
_SET_SIZES = (256, 16, 1, 1)
_CRASHES_WHEN_ALONE = _SET_SIZES.index(1)
CRASHES_TO_BLAME = len(_SET_SIZES)
REASON = f"a stage crashed or hung {CRASHES_TO_BLAME} times while handling this entry"

T = TypeVar("T")


class Suspicion(Struct, frozen=True):
    crashes: int = 0
    # The entry crashed a stage alone, but no other had got through. So the others go first.
    goes_last: bool = False


_NO_SUSPICION = Suspicion()


def checkpoint_wait(suspicions: Mapping[str, Suspicion] | None) -> float:
    """Returns how long a checkpoint waits for open requests to a sink.

    A crash in a request that outlasts this counts against the next set. The wait is short until a
    crash has counted against an entry, so that a slow sink costs little.
    """
    return 1.0 if suspicions else 0.1


class Quarantine(Generic[T]):
    """The batcher's side. It takes all that is read before `until`.

    That is enough, since the poison entry was in the window and is therefore read first.
    """

    def __init__(self, suspicions: Mapping[str, Suspicion], until: float) -> None:
        self._suspicions = suspicions
        self._until = until
        self._waiting: deque[tuple[str, T]] = deque()
        self._going_last: list[tuple[str, T]] = []
        self._has_suspects = False
        self._has_cleared_any = False

    @classmethod
    def after(cls, suspicions: Mapping[str, Suspicion] | None, now: float) -> Self:
        """Takes what `CrashHistory.suspicions` returned. With None, it is never active."""
        return cls({}, -NEVER) if suspicions is None else cls(suspicions, now + DURATION)

    def is_active(self, now: float) -> bool:
        return bool(now < self._until or self._waiting or self._going_last or self._has_suspects)

    def is_culprit(self, message_id: str) -> bool:
        return self._suspicion_of(message_id).crashes >= CRASHES_TO_BLAME

    def add(self, message_id: str, item: T) -> None:
        goes_last = self._suspicion_of(message_id).goes_last
        (self._going_last if goes_last else self._waiting).append((message_id, item))

    def next_suspects(self, now: float) -> list[tuple[str, T]]:
        """Returns the next set, or nothing while the last set is not cleared."""
        waiting = self._waiting
        if self._has_cleared_any or (now >= self._until and not waiting):
            waiting.extendleft(reversed(self._going_last))
            self._going_last = []
        if self._has_suspects or not waiting:
            return []
        suspects = [waiting.popleft()]
        size = self._set_size(suspects[0][0])
        while waiting and len(suspects) < size and self._set_size(waiting[0][0]) == size:
            suspects.append(waiting.popleft())
        self._has_suspects = True
        return suspects

    def clear_suspects(self) -> None:
        self._has_suspects = False
        self._has_cleared_any = True

    def hurry(self) -> None:
        """At a stop, no entry waits for others to come and go first."""
        self._until = -NEVER

    def _suspicion_of(self, message_id: str) -> Suspicion:
        return self._suspicions.get(message_id, _NO_SUSPICION)

    def _set_size(self, message_id: str) -> int:
        return _SET_SIZES[self._suspicion_of(message_id).crashes]


class CrashHistory:
    """The supervisor's side. It outlives the stages, so it keeps the counts."""

    _STABLE_AFTER = 5.0
    _MIN_DELAY = 0.1
    _MAX_DELAY = 3.0
    _CRASHES_IN_A_LOOP = 3

    def __init__(self) -> None:
        self.crashes = 0
        self._by_id: dict[str, Suspicion] = {}
        self._suspects: list[str] = []
        # Those suspects are this batcher's. The other batchers' wait here, by the batcher's index.
        self._trying: int | None = None
        self._named: dict[int, list[str]] = {}
        self._has_cleared_any = False

    def suspicions(self) -> dict[str, Suspicion] | None:
        """Returns what the next batcher starts with, or None if it needs no quarantine."""
        return dict(self._by_id) if self.crashes >= CRASHES_TO_START else None

    def is_looping(self, up_for: float) -> bool:
        """Returns whether the stages keep crashing, and have not yet shown that this is over."""
        is_holding_back = any(suspicion.goes_last for suspicion in self._by_id.values())
        stable_after = self._STABLE_AFTER + (DURATION if is_holding_back else 0)
        return self.crashes >= self._CRASHES_IN_A_LOOP and up_for < stable_after

    def suspect(self, message_ids: list[str], batcher: int = 0) -> None:
        """Takes a batcher's new suspects. That it names any list at all clears its last set."""
        if batcher == self._trying:
            for cleared in self._suspects:
                self._by_id.pop(cleared, None)
                self._has_cleared_any = True
            self._end_try()
        if message_ids:
            self._named[batcher] = message_ids

    @property
    def has_waiting_suspects(self) -> bool:
        return bool(self._named)

    def next_to_try(self, stuck: Collection[int] = ()) -> int | None:
        """Returns the batcher that may now try its suspects. None waits for a `stuck` one."""
        if self._named and self._trying in stuck:
            self._end_try()
        if self._trying is not None or not self._named:
            return None
        self._trying = next(iter(self._named))
        self._suspects = self._named.pop(self._trying)
        return self._trying

    def forget_suspects(self) -> None:
        """For a restart that is no crash, the suspects are neither cleared nor blamed."""
        self._end_try()
        self._named = {}
        self._has_cleared_any = False

    def _end_try(self) -> None:
        self._suspects = []
        self._trying = None

    def crashed(self, worked_for: float, *, in_outage: bool) -> float:
        """Counts a crash, and returns the seconds to wait before the restart."""
        if worked_for > self._STABLE_AFTER and not self._suspects:
            self.crashes = 0
            self._by_id = {}
        if not in_outage:  # In an outage the suspects are stuck through no fault of their own.
            for message_id in set(self._suspects):
                crashes = self._by_id.get(message_id, _NO_SUSPICION).crashes
                if crashes == _CRASHES_WHEN_ALONE and not self._has_cleared_any:
                    self._by_id[message_id] = Suspicion(crashes, goes_last=True)
                else:
                    self._by_id[message_id] = Suspicion(crashes + 1)
        self.forget_suspects()
        self.crashes += 1
        return min(self._MIN_DELAY * 2.0 ** min(self.crashes - 1, 16), self._MAX_DELAY)
