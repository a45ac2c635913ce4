"""One sink's waiting events in one delivery process: what to send next, and what to let go."""

from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from pipeline.flow import NEVER
from pipeline.flow.batching import BatchQueue, Triggers
from pipeline.flow.circuit import Circuit
from pipeline.work import Consignment, Fate, Parcel, Result

# A sink that would not take its waiting events within this time has fallen behind.
PATIENCE = 1.0
# How long a saturated sink is watched before its pace is trusted. A drop cannot be undone, so
# that mode waits the full PATIENCE.
GLANCE = 0.25

_STOPPING = Result(Fate.DEFERRED, "stopping")


class Limits(Struct, frozen=True):
    """One process's part of a sink's limits."""

    requests: int
    share: int
    share_bytes: int
    probe_interval: float


class Outbox:
    def __init__(self, triggers: Triggers, limits: Limits, when_full: str) -> None:
        self._limits, self._when_full = limits, when_full
        self._fresh = BatchQueue[Parcel](triggers)
        self._retries = BatchQueue[Parcel](replace(triggers, timeout=0))
        self._express: deque[list[Parcel]] = deque()  # the halves of refused batches
        self._probes: deque[list[Parcel]] = deque()
        self.circuit = Circuit()
        self.settled: list[tuple[Result, list[Parcel]]] = []
        self._requests: dict[int, list[Parcel]] = {}
        self.sending = self._sending_bytes = 0
        self.behind = False
        self._probe_at = NEVER
        self._saturated_since = NEVER
        self._taken_since = 0

    @property
    def requests(self) -> int:
        return len(self._requests)

    @property
    def waiting(self) -> int:
        batches = (*self._express, *self._probes)
        return len(self._fresh) + len(self._retries) + sum(map(len, batches))

    @property
    def saturated(self) -> bool:
        """Whether events are due but cannot be sent."""
        return self._saturated_since < NEVER

    def add(self, consignment: Consignment, now: float) -> None:
        self._fresh.extend(consignment.fresh, now)
        self._retries.extend(consignment.retries, now)
        if self._when_full == "block":  # It picks its probe from all that it holds.
            self._retries.extend(consignment.probes, now)
        else:
            self._probes.extend([parcel] for parcel in consignment.probes)

    def flush(self) -> None:
        self._fresh.flush()

    def is_over_share(self, part: float = 1) -> bool:
        held, size = self._held()
        return held > self._limits.share * part or size > self._limits.share_bytes * part

    def room_for(self, parcels: list[Parcel]) -> int:
        """How many of these fit within the share."""
        held, size = self._held()
        for count, parcel in enumerate(parcels):
            size += parcel.size
            if held + count >= self._limits.share or size > self._limits.share_bytes:
                return count
        return len(parcels)

    def dispatch(self, now: float) -> list[list[Parcel]]:
        """The batches to send now. Each must come back through `finish`."""
        if self.circuit.is_open:
            return self._dispatch_probes(now)
        self._probe_at = NEVER
        batches = []
        while self._has_slot() and (batch := self._next_batch(now)):
            self._start(batch)
            batches.append(batch)
        self._watch_pace(now)
        return batches

    def finish(self, batch: list[Parcel], result: Result) -> None:
        if self._requests.pop(id(batch), None) is None:
            return  # It was abandoned.
        self.sending -= len(batch)
        for parcel in batch:
            self._sending_bytes -= parcel.size
        if result.fate is Fate.ACCEPTED:
            self.circuit.succeeded()
        elif result.fate is Fate.FAILED:
            self.circuit.failed(batch[0].label.key)
        elif result.fate is Fate.REFUSED and len(batch) > 1:
            middle = len(batch) // 2
            self._express.extend((batch[:middle], batch[middle:]))
            return
        self.settled.append((result, batch))

    def surrender(self) -> None:
        """At a stop: gives back all that waits, whatever `when_full` says."""
        parcels = self._clear() + [parcel for batch in self._probes for parcel in batch]
        self._probes.clear()
        if parcels:
            self.settled.append((_STOPPING, parcels))

    def abandon(self) -> None:
        """At the end of a stop's time: gives back what is still being sent. It may repeat."""
        for batch in list(self._requests.values()):
            self.finish(batch, _STOPPING)

    def wake_at(self, now: float) -> float:
        if self.circuit.is_open:
            return self._probe_at if self._probe_at > now else NEVER
        if self.saturated:
            return NEVER if self.behind or not self.is_over_share() else now + GLANCE / 2
        return self._fresh.due_at()

    def _held(self) -> tuple[int, int]:
        count = self.sending + len(self._fresh) + len(self._retries)
        return count, self._sending_bytes + self._fresh.bytes + self._retries.bytes

    def _has_slot(self) -> bool:
        limits = self._limits
        if len(self._requests) >= limits.requests:
            return False
        # Requests that hang hold the window as surely as events that wait.
        within_share = self.sending < limits.share and self._sending_bytes < limits.share_bytes
        return within_share or self._when_full == "block"

    def _next_batch(self, now: float) -> list[Parcel]:
        if self._probes or self._express:
            return (self._probes or self._express).popleft()
        return (self._retries if self._retries.items else self._fresh).take(now)

    def _start(self, batch: list[Parcel]) -> None:
        self._requests[id(batch)] = batch
        self.sending += len(batch)
        self._taken_since += len(batch)
        for parcel in batch:
            self._sending_bytes += parcel.size

    def _watch_pace(self, now: float) -> None:
        if not (self._retries.items or self._express or self._fresh.due_at() <= now):
            self._saturated_since = NEVER
        elif not self.saturated:
            self._saturated_since, self._taken_since = now, self.sending
        if self.behind:
            self.behind = self.is_over_share(0.5)
        else:
            self.behind = self.is_over_share() and self._is_too_slow(now)
        if self.behind and self._when_full != "block":
            excess = []
            while self._fresh.items and self.is_over_share():
                excess.append(self._fresh.remove(-1))
            self._let_go(excess, "behind")

    def _is_too_slow(self, now: float) -> bool:
        watched = now - self._saturated_since
        if watched < (PATIENCE if self._when_full == "drop" else GLANCE):
            return False
        if min(watched, now - self._fresh.oldest_arrival()) > PATIENCE:
            return True
        # Its best possible pace: as if every request now open were answered this instant.
        return self.waiting > self._taken_since / watched * PATIENCE

    def _dispatch_probes(self, now: float) -> list[list[Parcel]]:
        self.behind, self._saturated_since = True, NEVER
        if self._probe_at == NEVER:
            self._probe_at = now + self._limits.probe_interval
        if now >= self._probe_at and self._has_slot() and (probe := self._own_probe(now)):
            self._probe_at = now + self._limits.probe_interval
            self._probes.append([probe])
        if self._when_full != "block":
            self._let_go(self._clear(), "circuit_open")
        batches = []
        while self._probes and self._has_slot():
            batches.append(self._probes.popleft())
            self._start(batches[-1])
        return batches

    def _own_probe(self, now: float) -> Parcel | None:
        """The least tried event, newest first. A deferring sink's probes come from the broker."""
        if self._when_full == "defer":
            return None
        if self._fresh.items:
            return self._fresh.remove(-1)
        if self._when_full == "drop":
            return None
        while self._express:
            self._retries.extend(self._express.popleft(), now)
        ranks = [(parcel.label.tries, -index) for index, parcel in enumerate(self._retries.items)]
        return self._retries.remove(-min(ranks)[1]) if ranks else None

    def _clear(self) -> list[Parcel]:
        halves = [parcel for batch in self._express for parcel in batch]
        self._express.clear()
        return halves + self._retries.clear() + self._fresh.clear()

    def _let_go(self, parcels: list[Parcel], reason: str) -> None:
        if parcels:
            fate = Fate.DROPPED if self._when_full == "drop" else Fate.DEFERRED
            self.settled.append((Result(fate, reason), parcels))
