"""Decides when, and how many, parked entries to take for each sink."""

from collections.abc import Callable
from math import ceil
from random import Random

from pipeline.broker.parking.retries import TakenRetries, TakeRetries
from pipeline.flow import NEVER
from pipeline.flow.circuit import Circuit
from pipeline.flow.retry_window import RetryWindow
from pipeline.flow.work import DeliveryTag, Outcome, Result, Retry
from pipeline.settings.sizing import Plan
from pipeline.stages.batcher.membership import Membership
from pipeline.stages.frames import ToBatcher, ToCollector

RetryFilter = Callable[[list[Retry], ToCollector], list[Retry]]


class Retries:
    def __init__(
        self, plan: Plan, membership: Membership, keep: RetryFilter, random: Random
    ) -> None:
        """`keep` returns the retries that are still to be sent, and reports the others."""
        self._keep = keep
        self._plan = plan
        self._membership = membership
        self._random = random
        self._windows: dict[str, RetryWindow[DeliveryTag]] = {}

    def held(self) -> list[DeliveryTag]:
        return [tag for window in self._windows.values() for tag in window.held]

    def due_at(self) -> float:
        return min((self._window_of(sink).read_at() for sink in self._sinks()), default=NEVER)

    def due_sinks(self, now: float) -> list[str]:
        return [sink for sink in self._sinks() if now >= self._window_of(sink).read_at()]

    def has_digests(self, sink: str) -> bool:
        return sink in self._plan.sinks and self._plan.sinks[sink].settings.digest_after > 0

    def take(self, sink: str, max_count: int, max_bytes: int) -> TakeRetries:
        return TakeRetries(
            sink=sink,
            serial=f"{self._random.getrandbits(32):08x}",
            wanted=self._window_of(sink).wanted(max_count, max_bytes),
            # If no node has the sink, its entries become dead letters.
            takes_all=sink not in self._plan.sinks,
            has_digests=self.has_digests(sink),
        )

    def note_taken(
        self, taken: TakenRetries, sizes: dict[DeliveryTag, int], now: float, report: ToCollector
    ) -> list[Retry]:
        """Returns the retries to send. The outcomes of the others go in `report`."""
        window = self._window_of(taken.sink)
        window.note_taken(sizes, taken.next_due_in, now)
        retries = self._keep(taken.retries, report)
        if sizes and not retries:
            window.note_nothing_to_send()
        if retries and taken.sink not in self._plan.sinks:
            reason = f"sink {taken.sink} is no longer in the settings"
            refs = [retry.whole_ref() for retry in retries]
            report.outcomes.append((Result(Outcome.UNDELIVERABLE, reason), refs))
            return []
        return retries

    def limit_to(self, part: float) -> None:
        """A partition that has a part of the window has the same part of each sink's share."""
        for window in self._windows.values():
            window.set_share(ceil(self._plan.share * part), ceil(self._plan.share_bytes * part))

    def note_lengths(self, parked: dict[str, int], now: float) -> None:
        """Spares an idle partition the polls of queues that the overview has shown to be empty."""
        for sink, window in self._windows.items():
            if not parked.get(sink):
                window.note_empty(now)

    def apply_credit(self, credit: ToBatcher, now: float) -> None:
        for sink, window in self._windows.items():
            if window.held:
                window.release(credit.tags, now)
            if sink in credit.parked:
                window.note_parked(credit.parked[sink], now)
            if sink in credit.unsent:
                window.note_unsent(now)
            # A sink that drops gets its retries even while its circuit is open, to drop them.
            if sink in credit.circuits and self._plan.sinks[sink].settings.when_full != "drop":
                window.circuit.learn(credit.circuits[sink])

    def _sinks(self) -> list[str]:
        return [*self._plan.sinks, *self._membership.orphaned_sinks]

    def _window_of(self, sink: str) -> RetryWindow[DeliveryTag]:
        if sink not in self._windows:
            plan = self._plan
            batch_lines = plan.retries_at_once(plan.sinks[sink]) if sink in plan.sinks else 1
            self._windows[sink] = RetryWindow(plan.share, plan.share_bytes, batch_lines, Circuit())
        return self._windows[sink]
