"""Finds the entry that keeps crashing a stage.

After repeated crashes the batcher hands work on in doses, and tells the supervisor what each holds.
A dose is cleared when an echo sent after it has come back through every stage. If a stage dies
first, each entry of the dose gets a strike, and struck entries go in smaller doses.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

CRASHES_TO_START = 2
DURATION = 10.0
_DOSE_BY_STRIKES = (256, 16, 1, 1)
STRIKES_TO_CONVICT = len(_DOSE_BY_STRIKES)
REASON = f"a stage crashed or hung {STRIKES_TO_CONVICT} times while handling this entry"

T = TypeVar("T")


class Quarantine(Generic[T]):
    """Doses what is read before `until`. The culprit was in the window, so it is read first."""

    def __init__(self, strikes: Mapping[str, int], until: float) -> None:
        self._strikes, self._until = strikes, until
        self._waiting: deque[tuple[str, T]] = deque()
        self._echoes_due = 0

    def is_active(self, now: float) -> bool:
        return bool(now < self._until or self._waiting or self._echoes_due)

    def is_convicted(self, message_id: str) -> bool:
        return self._strikes.get(message_id, 0) >= STRIKES_TO_CONVICT

    def admit(self, items: Iterable[tuple[str, T]]) -> None:
        self._waiting.extend(items)

    def next_dose(self, echoes: int) -> list[tuple[str, T]]:
        """Nothing until the dose before is cleared. This one is cleared after `echoes` echoes."""
        if self._echoes_due or not self._waiting:
            return []
        dose = [self._waiting.popleft()]
        size = self._dose_size(dose[0][0])
        while self._waiting and len(dose) < size and self._dose_size(self._waiting[0][0]) == size:
            dose.append(self._waiting.popleft())
        self._echoes_due = echoes
        return dose

    def hear(self, echoes: int) -> bool:
        """Returns whether these cleared the dose."""
        self._echoes_due -= echoes
        return echoes > 0 and self._echoes_due == 0

    def _dose_size(self, message_id: str) -> int:
        return _DOSE_BY_STRIKES[self._strikes.get(message_id, 0)]


class CrashHistory:
    """The supervisor's side: it outlives the stages, so it keeps the count and the strikes."""

    _STABLE_AFTER = 5.0
    _FIRST_DELAY, _LONGEST_DELAY = 0.1, 3.0

    def __init__(self) -> None:
        self.crashes = 0
        self._strikes: dict[str, int] = {}
        self._dose: list[str] = []

    def strikes(self) -> dict[str, int] | None:
        """What the next batcher starts with; None if it need not dose."""
        return dict(self._strikes) if self.crashes >= CRASHES_TO_START else None

    def dosed(self, message_ids: list[str]) -> None:
        """Any news from the batcher clears the dose before."""
        for cleared in self._dose:
            self._strikes.pop(cleared, None)
        self._dose = message_ids

    def crashed(self, worked_for: float, *, in_outage: bool) -> float:
        """Returns the seconds to wait before a restart."""
        if worked_for > self._STABLE_AFTER and not self._dose:
            self.crashes, self._strikes = 0, {}
        if not in_outage:  # In an outage a dose is stuck through no fault of its own.
            for suspect in set(self._dose):
                self._strikes[suspect] = self._strikes.get(suspect, 0) + 1
        self._dose = []
        self.crashes += 1
        return min(self._FIRST_DELAY * 2.0 ** min(self.crashes - 1, 16), self._LONGEST_DELAY)
