"""A sink's circuit, agreed between processes without a leader.

Its state is one number that only grows: even is closed, odd is open. Any delivery process may
step it, and every process keeps the highest it has heard of.
"""

FAILURES_TO_OPEN = 10
PROBE_INTERVAL = 2.0


class Circuit:
    def __init__(self) -> None:
        self.generation = 0
        self.is_open = False
        self._failing: set[str] = set()

    def learn(self, generation: int) -> bool:
        """Returns whether this was news."""
        if generation <= self.generation:
            return False
        self.generation, self.is_open = generation, generation % 2 == 1
        self._failing.clear()
        return True

    def succeeded(self) -> None:
        if self._failing:
            self._failing.clear()
        if self.is_open:
            self.learn(self.generation + 1)

    def failed(self, entry_key: str) -> None:
        if self.is_open:
            return
        self._failing.add(entry_key)
        if len(self._failing) >= FAILURES_TO_OPEN:
            self.learn(self.generation + 1)
