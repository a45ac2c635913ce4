"""A sink's circuit, agreed between processes without a leader.

Its state is one number that only grows: even is closed, odd is open. Any delivery process may
step it, and every process keeps the highest it has heard of.
"""

from pipeline.flow import NEVER

FAILURES_TO_OPEN = 10
REFUSALS_TO_OPEN = 50  # A few in a row may well be the entries' own fault.
PROBE_INTERVAL = 2.0


class Circuit:
    def __init__(self) -> None:
        self.generation = 0
        self.is_open = False
        self._failing: set[str] = set()
        self._refused: set[str] = set()

    def learn(self, generation: int) -> bool:
        """Returns whether this was news."""
        if generation <= self.generation:
            return False
        self.generation = generation
        self.is_open = generation % 2 == 1
        self._failing = set()
        self._refused = set()
        return True

    def succeeded(self) -> None:
        self._failing.clear()
        self._refused.clear()
        if self.is_open:
            self.learn(self.generation + 1)

    def failed(self, entry_key: str) -> None:
        self._count(entry_key, self._failing, FAILURES_TO_OPEN)

    def failed_for_now(self, entry_key: str) -> bool:
        """It joins the run, but only `confirm` opens the circuit. Returns False while the same
        few entries are all that fail."""
        is_news = self.has_long_run or not (self.is_open or entry_key in self._failing)
        self._count(entry_key, self._failing, NEVER)
        return is_news

    @property
    def has_long_run(self) -> bool:
        return len(self._failing) >= FAILURES_TO_OPEN

    def confirm(self) -> None:
        if self.has_long_run:
            self.learn(self.generation + 1)

    def refused(self, entry_key: str) -> None:
        """For an entry that was sent alone."""
        self._count(entry_key, self._refused, REFUSALS_TO_OPEN)

    def _count(self, entry_key: str, run: set[str], limit: float) -> None:
        if not self.is_open:
            run.add(entry_key)
            if len(run) >= limit:
                self.learn(self.generation + 1)
