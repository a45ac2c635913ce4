"""One sink's waiting events in one delivery process: what to send next, and what to let go."""

from bisect import bisect_right
from collections import deque
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from pipeline.flow import NEVER
from pipeline.flow.batching import BatchQueue, Triggers
from pipeline.flow.circuit import Circuit
from pipeline.flow.work import Event, Outcome, Result, SinkEvents

# A sink that would not take its waiting events within this time has fallen behind.
PATIENCE = 1.0
# How long a saturated sink is watched before its pace is trusted. A drop cannot be undone, so
# that mode waits the full PATIENCE.
GLANCE = 0.25

_STOPPING = Result(Outcome.DEFERRED, "stopping")


class Limits(Struct, frozen=True):
    """One process's part of a sink's limits."""

    requests: int
    share: int
    share_bytes: int
    probe_interval: float


class Outbox:
    def __init__(self, triggers: Triggers, limits: Limits, when_full: str) -> None:
        self._limits, self._when_full, self._singly = limits, when_full, triggers.items == 1
        self._fresh = BatchQueue[Event](triggers)
        self._retries = BatchQueue[Event](replace(triggers, timeout=0))
        self._express: deque[list[Event]] = deque()  # the halves of refused batches
        self._probes: deque[list[Event]] = deque()
        self._requests: dict[int, list[Event]] = {}
        self.circuit = Circuit()
        self.ended: list[tuple[Result, list[Event]]] = []
        self.sending = self._held = self._weight = 0
        self.behind = False
        self._probe_at = NEVER
        self._saturated_since = NEVER
        self._taken_since = 0

    @property
    def requests(self) -> int:
        return len(self._requests)

    @property
    def waiting(self) -> int:
        return self._held - self.sending

    @property
    def saturated(self) -> bool:
        """Whether events are due but cannot be sent."""
        return self._saturated_since < NEVER

    def add(self, offered: SinkEvents, now: float) -> None:
        for events in (offered.fresh, offered.retries, offered.probes):
            self._held += len(events)
            self._weight += sum([event.weight for event in events])
        self._fresh.extend(offered.fresh, now)
        self._retries.extend(offered.retries, now)
        if self._when_full == "block":  # It picks its probe from all that it holds.
            self._retries.extend(offered.probes, now)
        else:
            self._probes.extend([event] for event in offered.probes)

    def flush(self) -> None:
        self._fresh.flush()

    def room_for(self, events: list[Event]) -> int:
        """How many of these fit within the share."""
        totals = list(accumulate(event.size for event in events))
        by_weight = bisect_right(totals, self._limits.share_bytes - self._weight)
        return max(0, min(by_weight, self._limits.share - self._held))

    def dispatch(self, now: float) -> list[list[Event]]:
        """The batches to send now. Each must come back through `finish`."""
        if self.circuit.is_open:
            return self._dispatch_probes(now)
        self._probe_at = NEVER
        batches = []
        while (room := self._sending_room()) and (more := self._next_batches(room, now)):
            batches += self._start(more)
        self._watch_pace(now)
        return batches

    def finish(self, result: Result, batches: list[list[Event]]) -> None:
        """Takes back batches that ended alike. One that was deferred meanwhile is ignored."""
        batches = [batch for batch in batches if self._requests.pop(id(batch), None)]
        self.sending -= sum(map(len, batches))
        if result.outcome is Outcome.ACCEPTED:
            self.circuit.succeeded()
        elif result.outcome is Outcome.FAILED:
            for batch in batches:
                self.circuit.failed(batch[0].ref.key)
        elif result.outcome in (Outcome.REFUSED, Outcome.TOO_LARGE):
            for batch in batches:
                if middle := len(batch) // 2:
                    # First in line, so that single events soon show whether it refuses all.
                    self._express.extendleft((batch[middle:], batch[:middle]))
                elif result.outcome is Outcome.REFUSED:
                    self.circuit.refused(batch[0].ref.key)
            batches = [batch for batch in batches if len(batch) == 1]
        self._end(result, [event for batch in batches for event in batch])

    def defer_waiting(self) -> None:
        """At a stop: gives back all that waits, whatever `when_full` says."""
        self._express += self._probes
        self._probes.clear()
        self._end(_STOPPING, self._clear())

    def defer_sending(self) -> None:
        """At the end of a stop's time: gives back what is still being sent. It may repeat."""
        self.finish(_STOPPING, list(self._requests.values()))

    def wake_at(self, now: float) -> float:
        if self.circuit.is_open:
            return self._probe_at if self._probe_at > now else NEVER
        if self.saturated:
            return NEVER if self.behind or self._excess() <= 0 else now + GLANCE / 2
        return self._fresh.due_at()

    def _share(self) -> int:
        """In events of the size that it holds now."""
        by_weight = self._limits.share_bytes * self._held // self._weight if self._held else 1
        return min(self._limits.share, max(1, by_weight))

    def _excess(self) -> int:
        return self._held - self._share()

    def _sending_room(self) -> int:
        """How many more events may be in flight. Requests that hang hold the window too."""
        if len(self._requests) >= self._limits.requests:
            return 0
        return self._held if self._when_full == "block" else max(0, self._share() - self.sending)

    def _next_batches(self, room: int, now: float) -> list[list[Event]]:
        if self._probes or self._express:
            return [(self._probes or self._express).popleft()]
        queue = self._retries if self._retries.items else self._fresh
        if self._singly:
            slots = self._limits.requests - len(self._requests)
            return [[event] for event in queue.take_singly(min(room, slots))]
        batch = queue.take(now, room)
        return [batch] if batch else []

    def _start(self, batches: list[list[Event]]) -> list[list[Event]]:
        self._requests.update(zip(map(id, batches), batches, strict=True))
        count = sum(map(len, batches))
        self.sending += count
        self._taken_since += count
        return batches

    def _end(self, result: Result, events: list[Event]) -> None:
        if events:
            self._held -= len(events)
            self._weight -= sum([event.weight for event in events])
            self.ended.append((result, events))

    def _watch_pace(self, now: float) -> None:
        if not (self._retries.items or self._express or self._fresh.due_at() <= now):
            self._saturated_since = NEVER
        elif not self.saturated:
            self._saturated_since, self._taken_since = now, self.sending
        if self.behind:
            self.behind = self._held > self._share() // 2
        else:
            self.behind = self._excess() > 0 and self._is_too_slow(now)
        if self.behind and self._when_full != "block":
            excess = min(self._excess(), len(self._fresh))
            self._let_go([self._fresh.remove(-1) for _ in range(excess)], "behind")

    def _is_too_slow(self, now: float) -> bool:
        watched = now - self._saturated_since
        if watched < (PATIENCE if self._when_full == "drop" else GLANCE):
            return False
        if min(watched, now - self._fresh.oldest_arrival()) > PATIENCE:
            return True
        # Its best possible pace: as if every request now open were answered this instant.
        return self.waiting > self._taken_since / watched * PATIENCE

    def _dispatch_probes(self, now: float) -> list[list[Event]]:
        self.behind, self._saturated_since = True, NEVER
        if self._probe_at == NEVER:
            self._probe_at = now + self._limits.probe_interval
        if now >= self._probe_at and self._sending_room() and (probe := self._own_probe(now)):
            self._probe_at = now + self._limits.probe_interval
            self._probes.append([probe])
        if self._when_full != "block":
            self._let_go(self._clear(), "circuit_open")
        batches = []
        while self._probes and self._sending_room():
            batches += self._start([self._probes.popleft()])
        return batches

    def _own_probe(self, now: float) -> Event | None:
        """The least tried event, newest first. A deferring sink's probes come from the broker."""
        if self._when_full == "defer":
            return None
        if self._fresh.items:
            return self._fresh.remove(-1)
        if self._when_full == "drop":
            return None
        while self._express:
            self._retries.extend(self._express.popleft(), now)
        ranks = [(event.ref.tries, -index) for index, event in enumerate(self._retries.items)]
        return self._retries.remove(-min(ranks)[1]) if ranks else None

    def _clear(self) -> list[Event]:
        halves = [event for batch in self._express for event in batch]
        self._express.clear()
        return halves + self._retries.clear() + self._fresh.clear()

    def _let_go(self, events: list[Event], reason: str) -> None:
        outcome = Outcome.DROPPED if self._when_full == "drop" else Outcome.DEFERRED
        self._end(Result(outcome, reason), events)
