"""When, and how many, of one sink's parked entries to read again."""

from msgspec import Struct

from pipeline.flow import NEVER
from pipeline.flow.circuit import PROBE_INTERVAL, Circuit

FIRST_ALLOWANCE = 32
# Another node may park entries too, so a quiet one still looks this often.
LOOK_INTERVAL = 1.0


class Wanted(Struct, frozen=True):
    count: int
    bytes: int
    probe: bool = False


class RetryWindow:
    """Its allowance starts small and doubles with each round trip, up to the sink's share.

    A sink that hangs returns nothing, so its retries never take much of the window.
    """

    def __init__(self, share: int, share_bytes: int, batch_lines: int, circuit: Circuit) -> None:
        self._share, self._share_bytes, self.circuit = share, share_bytes, circuit
        self.held: dict[str, int] = {}
        self._bytes = 0
        self._allowance = self._first = min(max(FIRST_ALLOWANCE, 2 * batch_lines), share)
        self._look_at = self._rest_until = self._probe_at = -NEVER

    def read_at(self) -> float:
        if self.circuit.is_open:
            return NEVER if self.held else max(self._look_at, self._probe_at)
        if len(self.held) > self._allowance * 3 // 4 or self._bytes >= self._share_bytes:
            return NEVER
        return max(self._look_at, self._rest_until)

    def wanted(self, now: float) -> Wanted | None:
        if self.read_at() > now:
            return None
        if self.circuit.is_open:
            return Wanted(1, self._share_bytes, probe=True)
        return Wanted(self._allowance - len(self.held), self._share_bytes - self._bytes)

    def is_held_up_by(self, unreleased: int) -> bool:
        """Whether so many finished entries, not yet released, keep it from asking for more."""
        return unreleased > self._allowance // 4

    def took(self, sizes: dict[str, int], next_due_in: float, now: float) -> None:
        """`next_due_in` is 0 if more are due already."""
        if not sizes and not self.held:
            self._allowance = self._first
        self.held.update(sizes)
        self._bytes += sum(sizes.values())
        self._look_at = now + min(next_due_in, LOOK_INTERVAL)

    def release(self, tickets: list[str], now: float) -> None:
        back = [self.held.pop(ticket) for ticket in tickets if ticket in self.held]
        if back:
            self._bytes -= sum(back)
            self._allowance = min(self._allowance + len(back), self._share)
            self._probe_at = now + PROBE_INTERVAL

    def parked(self, due_in: float, now: float) -> None:
        self._look_at = min(self._look_at, now + due_in)

    def unsent(self, now: float) -> None:
        """A retry came back unsent. Reading it again at once would spin."""
        self._allowance = self._first
        self._rest_until = now + LOOK_INTERVAL
