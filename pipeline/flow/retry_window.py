"""Limits how much parked work is read again for one sink, from Redis or from a disk buffer."""

import sys
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from pipeline.flow import NEVER
from pipeline.flow.circuit import PROBE_INTERVAL, Circuit

FIRST_ALLOWANCE = 32
# Another node may park entries too, so even an empty queue is polled this often.
POLL_INTERVAL = 1.0
# While the window is too full to take more of the rest, it polls this often for alerts.
_ALERT_POLL_INTERVAL = 0.2

K = TypeVar("K", bound=Hashable)


class Wanted(Struct, frozen=True):
    """Asks a queue for items that are due: alerts first, and then the least tried first."""

    count: int
    # The item that reaches this size is the last.
    bytes: int
    # A probe is the newest of the least tried. It is an alert only if all others had more tries.
    is_probe: bool = False
    only_alerts: bool = False


class RetryWindow(Generic[K]):
    """Bounds what has been taken and is not yet settled, and times the probes of an open circuit.

    Its allowance starts small, and grows by one for each item that is settled, up to the sink's
    share of the node's window. A sink that hangs settles nothing, so its retries stay few.
    """

    def __init__(self, share: int, share_bytes: int, batch_lines: int, circuit: Circuit) -> None:
        self._share = share
        self._share_bytes = share_bytes
        self.circuit = circuit
        self.held: dict[K, int] = {}
        self._bytes = 0
        self._batch_lines = batch_lines
        self._allowance = self._first_allowance
        self._was_probe_unsent = False
        self._poll_at = -NEVER
        self._poll_alerts_at = -NEVER
        self._paused_until = -NEVER
        self._probe_at = -NEVER

    def set_share(self, share: int, share_bytes: int) -> None:
        if (share, share_bytes) != (self._share, self._share_bytes):
            self._share = share
            self._share_bytes = share_bytes
            self._allowance = min(max(self._allowance, self._first_allowance), share)

    def read_at(self) -> float:
        if self.circuit.is_open:
            return NEVER if self.held else max(self._poll_at, self._probe_at)
        if len(self.held) >= self._allowance or self._bytes >= self._share_bytes:
            return NEVER
        alerts_at = self._poll_alerts_at if self.is_full else -NEVER
        return max(self._poll_at, self._paused_until, alerts_at)

    @property
    def _first_allowance(self) -> int:
        return min(max(FIRST_ALLOWANCE, 2 * self._batch_lines), self._share)

    @property
    def is_full(self) -> bool:
        """The last quarter of the allowance is kept for alerts."""
        return len(self.held) > self._allowance * 3 // 4 or self._bytes >= self._share_bytes

    def wanted(self, max_count: int = sys.maxsize, max_bytes: int = sys.maxsize) -> Wanted:
        """Returns what to take from the queue. Call this from `read_at` on."""
        is_probe = self.circuit.is_open
        return Wanted(
            count=min(1 if is_probe else self._allowance - len(self.held), max_count),
            bytes=min(self._share_bytes - self._bytes, max_bytes),
            is_probe=is_probe,
            only_alerts=self.is_full and not is_probe,
        )

    def note_taken(self, sizes: Mapping[K, int], next_due_in: float, now: float) -> None:
        if not sizes and not self.held:
            self._allowance = self._first_allowance
        self.held.update(sizes)
        self._bytes += sum(sizes.values())
        self._poll_at = now + min(next_due_in, POLL_INTERVAL)
        self._poll_alerts_at = now + _ALERT_POLL_INTERVAL

    def is_held_up_by(self, unreleased: int) -> bool:
        """Returns whether so many items that are finished but not released keep it from reading."""
        return unreleased > self._allowance // 4

    def release(self, keys: Iterable[K], now: float) -> None:
        sizes = [self.held.pop(key) for key in keys if key in self.held]
        if sizes:
            self._bytes -= sum(sizes)
            self._allowance = min(self._allowance + len(sizes), self._share)
            self._probe_at = now if self._was_probe_unsent else now + PROBE_INTERVAL
            self._was_probe_unsent = False

    def note_nothing_to_send(self) -> None:
        """What was taken needs no send. If it was the probe, the next probe need not wait."""
        self._was_probe_unsent = self.circuit.is_open

    def note_empty(self, now: float) -> None:
        self._poll_at = now + 1.5 * POLL_INTERVAL

    def note_parked(self, due_in: float, now: float) -> None:
        self._poll_at = min(self._poll_at, now + due_in)

    def note_unsent(self, now: float) -> None:
        """A retry was parked again without a send. Taking it again at once would only spin."""
        self._allowance = self._first_allowance
        self._paused_until = now + POLL_INTERVAL
