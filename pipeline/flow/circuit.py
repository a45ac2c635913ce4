"""A sink's circuit breaker, which its processes agree on without a leader.

The state is one number that only grows: even means closed, and odd means open. Any delivery process
may add one to it, and every process keeps the highest number that it has heard of.
"""

from pipeline.flow import NEVER

# The circuit opens when this many different entries fail with no success in between.
FAILURES_TO_OPEN = 10
# Refusals take a longer run, since a few in a row may well be the entries' own fault.
REFUSALS_TO_OPEN = 50
PROBE_INTERVAL = 2.0


class Circuit:
    def __init__(self) -> None:
        self.generation = 0
        self.is_open = False
        self._failing: set[str] = set()
        self._refused: set[str] = set()

    def learn(self, generation: int) -> bool:
        """Adopts the generation if it is later than this one, and returns whether it was."""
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

    def overloaded(self, entry_key: str) -> bool:
        """Counts a failure from overload, which opens the circuit only through `confirm`.

        Returns whether the failure should lower the pace. It should not while the same few entries
        are the only ones that fail, since those entries may be at fault.
        """
        counts_against_sink = self.has_long_run or not (self.is_open or entry_key in self._failing)
        self._count(entry_key, self._failing, NEVER)
        return counts_against_sink

    @property
    def has_long_run(self) -> bool:
        return len(self._failing) >= FAILURES_TO_OPEN

    def confirm(self) -> None:
        """Opens the circuit after a long run of overloads, once the sink is known to be down."""
        if self.has_long_run:
            self.learn(self.generation + 1)

    def refused(self, entry_key: str) -> None:
        """Counts the refusal of an entry that was sent by itself, and not in a batch."""
        self._count(entry_key, self._refused, REFUSALS_TO_OPEN)

    def _count(self, entry_key: str, run: set[str], limit: float) -> None:
        if not self.is_open:
            run.add(entry_key)
            if len(run) >= limit:
                self.learn(self.generation + 1)
