"""Reading one sink's parked work again, from the broker or from a disk buffer alike."""

from collections.abc import Hashable, Iterable
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from pipeline.flow import NEVER
from pipeline.flow.circuit import PROBE_INTERVAL, Circuit

FIRST_ALLOWANCE = 32
# Another node may park entries too, so even an empty queue is looked at this often.
LOOK_INTERVAL = 1.0
_URGENT_INTERVAL = 0.2  # While it holds too much to read more of the rest, it looks for alerts.

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Wanted(Struct, frozen=True):
    count: int
    bytes: int  # The item that reaches this is the last.
    probe: bool = False
    only_urgent: bool = False


class Taken(Struct, Generic[K, T]):
    items: dict[K, T]
    sizes: dict[K, int]
    next_due_in: float  # 0 if more are due already


class ParkedQueue(Protocol[K, T]):
    def take(self, wanted: Wanted) -> Taken[K, T]:
        """What is due and not taken yet: alerts first, and the least tried first.

        A probe is the newest of the least tried. It is an alert only if nothing else is as good.
        """


class RetryWindow(Generic[K]):
    """Bounds what is taken and not yet back, and times the probes while the circuit is open.

    Its allowance starts small and doubles with each round trip, up to the sink's share. A sink that
    hangs returns nothing, so its retries never take much of the node's window.
    """

    def __init__(self, share: int, share_bytes: int, batch_lines: int, circuit: Circuit) -> None:
        self._share = share
        self._share_bytes = share_bytes
        self.circuit = circuit
        self.held: dict[K, int] = {}
        self._bytes = 0
        self._is_probe_void = False
        self._allowance = min(max(FIRST_ALLOWANCE, 2 * batch_lines), share)
        self._first = self._allowance
        self._look_at = -NEVER
        self._urgent_at = -NEVER
        self._rest_until = -NEVER
        self._probe_at = -NEVER

    def read_at(self) -> float:
        if self.circuit.is_open:
            return NEVER if self.held else max(self._look_at, self._probe_at)
        if len(self.held) >= self._allowance or self._bytes >= self._share_bytes:
            return NEVER
        return max(self._look_at, self._rest_until, self._urgent_at if self.is_full else -NEVER)

    @property
    def is_full(self) -> bool:
        return len(self.held) > self._allowance * 3 // 4 or self._bytes >= self._share_bytes

    def read(
        self, queue: ParkedQueue[K, T], now: float, room: tuple[int, int] | None = None
    ) -> Taken[K, T]:
        """Call it from `read_at` on. `room` is a further bound, in items and bytes."""
        probe = self.circuit.is_open
        count = 1 if probe else self._allowance - len(self.held)
        size = self._share_bytes - self._bytes
        most, most_bytes = room or (count, size)
        only_urgent = self.is_full and not probe
        taken = queue.take(Wanted(min(count, most), min(size, most_bytes), probe, only_urgent))
        self._urgent_at = now + _URGENT_INTERVAL
        if not taken.items and not self.held:
            self._allowance = self._first
        self.held.update(taken.sizes)
        self._bytes += sum(taken.sizes.values())
        self._look_at = now + min(taken.next_due_in, LOOK_INTERVAL)
        return taken

    def is_held_up_by(self, unreleased: int) -> bool:
        """Whether so many finished items, not yet released, keep it from reading more."""
        return unreleased > self._allowance // 4

    def release(self, keys: Iterable[K], now: float) -> None:
        back = [self.held.pop(key) for key in keys if key in self.held]
        if back:
            self._bytes -= sum(back)
            self._allowance = min(self._allowance + len(back), self._share)
            self._probe_at = now if self._is_probe_void else now + PROBE_INTERVAL
            self._is_probe_void = False

    def note_void(self) -> None:
        """What was read has nothing to send. If it was the probe, the next need not wait."""
        self._is_probe_void = self.circuit.is_open

    def note_parked(self, due_in: float, now: float) -> None:
        self._look_at = min(self._look_at, now + due_in)

    def note_unsent(self, now: float) -> None:
        """A retry came back unsent. Reading it again at once would spin."""
        self._allowance = self._first
        self._rest_until = now + LOOK_INTERVAL
