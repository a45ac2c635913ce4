"""One sink's waiting events in one delivery process: what to send next, and what to let go."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from pipeline.flow import NEVER
from pipeline.flow.batching import Triggers
from pipeline.flow.circuit import Circuit
from pipeline.flow.pace.link import PaceLink
from pipeline.flow.pace.rule import Pacer
from pipeline.flow.waiting import Waiting
from pipeline.flow.work import ERASED, Event, Outcome, Result, SinkEvents

# A sink that would not take its waiting events within this time has fallen behind.
PATIENCE = 1.0
# How long a saturated sink is watched before its pace is trusted. A drop cannot be undone, so
# that mode waits the full PATIENCE.
GLANCE = 0.25
# An overloaded sink still accepts something. One that has not for this long is failing.
_DOWN_AFTER = {Outcome.FAILED: 2.0, Outcome.THROTTLED: 5.0}

_STOPPING = Result(Outcome.DEFERRED, "stopping")


class Limits(Struct, frozen=True):
    """One process's part of a sink's limits."""

    requests: int
    share: int
    share_bytes: int
    probe_interval: float
    process: int = 0  # its place among the sink's processes


class Outbox:
    def __init__(self, triggers: Triggers, limits: Limits, when_full: str, pacer: Pacer) -> None:
        self._limits = limits
        self._when_full = when_full
        self._lines = triggers.items
        self._waiting = Waiting(triggers)
        self._probes: deque[list[Event]] = deque()
        self._requests: dict[int, tuple[list[Event], float]] = {}  # with when each was sent
        self._erased: set[int] = set()  # the id() of events in those requests
        self.pace = PaceLink(pacer, limits.process)
        self._down_after = NEVER
        self.circuit = Circuit()
        self.ended: list[tuple[Result, list[Event]]] = []
        self.sending = 0
        self._held = 0
        self._weight = 0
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
        has_backlog = self.saturated or self._held > self.pace.grant.limit * self._lines
        retries = offered.retries
        if self._when_full == "block":  # It picks its probe from all that it holds.
            retries = retries + offered.probes
        else:
            self._probes.extend([event] for event in offered.probes)
        self._waiting.add(offered.fresh, retries, now, by_urgency=has_backlog)

    def flush(self) -> None:
        self._waiting.fresh.flush()

    def room_for(self, events: list[Event]) -> int:
        """How many of these fit within the share."""
        totals = list(accumulate(event.size for event in events))
        by_weight = bisect_right(totals, self._limits.share_bytes - self._weight)
        return max(0, min(by_weight, self._limits.share - self._held))

    def dispatch(self, now: float) -> list[list[Event]]:
        """The batches to send now. Each must come back through `finish`."""
        if self.circuit.has_long_run and now >= self.pace.grant.refusing_since + self._down_after:
            self._check_down(now)
        if self.circuit.is_open:
            self._keep_only_probes(now)
        else:
            self._probe_at = NEVER
        batches = []
        while count := self.pace.ask(wanted := self._wanted(now), self.requests, now):
            if self._probes:
                batches += self._start([self._probes.popleft()], now)
            else:
                batches += self._start(self._waiting.take(count, self._sending_room(), now), now)
            if count < wanted:
                break
        if not self.circuit.is_open:
            self._watch_waiting(now)
        return batches

    def finish(self, result: Result, batches: list[list[Event]], now: float) -> None:
        """Takes back batches that ended alike. One that was deferred meanwhile is ignored."""
        requests = [found for batch in batches if (found := self._requests.pop(id(batch), None))]
        batches = [batch for batch, _ in requests]
        self.sending -= sum(map(len, batches))
        if result.outcome is Outcome.ACCEPTED:
            self.circuit.succeeded()
            self.pace.note_accepted([sent_at for _, sent_at in requests])
        elif result.is_overload:
            result = self._note_overload(result, requests, now)
        elif result.outcome in (Outcome.FAILED, Outcome.THROTTLED):
            for batch in batches:
                self.circuit.failed(batch[0].ref.key)
        elif result.outcome in (Outcome.REFUSED, Outcome.TOO_LARGE):
            for batch in batches:
                if middle := len(batch) // 2:
                    # First in line, so that single events soon show whether it refuses all.
                    self._waiting.halves.extendleft((batch[middle:], batch[:middle]))
                elif result.outcome is Outcome.REFUSED:
                    self.circuit.refused(batch[0].ref.key)
            batches = [batch for batch in batches if len(batch) == 1]
        events = [event for batch in batches for event in batch]
        self._end(result, self._without_erased(events) if self._erased else events)

    def erase(self, test: Callable[[Event], bool]) -> None:
        """Drops these events. One that is being sent is dropped when that ends, however it does."""
        self._erased |= {id(e) for batch, _ in self._requests.values() for e in batch if test(e)}
        erased = [probe[0] for probe in self._probes if test(probe[0])]
        self._probes = deque(probe for probe in self._probes if not test(probe[0]))
        self._end(ERASED, erased + self._waiting.remove(test))

    def defer_waiting(self) -> None:
        """At a stop: gives back all that waits, whatever `when_full` says."""
        self._waiting.halves += self._probes
        self._probes.clear()
        self._end(_STOPPING, self._waiting.clear())

    def defer_sending(self, now: float) -> None:
        """At the end of a stop's time: gives back what is still being sent. It may repeat."""
        self.finish(_STOPPING, [batch for batch, _ in self._requests.values()], now)

    def wake_at(self, now: float) -> float:
        if self.circuit.is_open:
            own = self._probe_at if self._probe_at > now else NEVER
        elif self.saturated:
            is_settled = (self.behind or self._excess() <= 0) and not self._waiting.urgent
            own = NEVER if is_settled else now + GLANCE / 2
        else:
            own = self._waiting.fresh.due_at()
        return min(own, self.pace.grant.ask_at)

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

    def _wanted(self, now: float) -> int:
        """How many requests it could start. Batches are asked for one at a time."""
        if not (room := self._sending_room()):
            return 0
        if self._probes or self.circuit.is_open:
            return bool(self._probes)
        if self._waiting.halves or self._lines > 1:
            return self._waiting.has_due(now)
        return min(room, self.waiting, self._limits.requests - len(self._requests))

    def _note_overload(
        self, result: Result, requests: list[tuple[list[Event], float]], now: float
    ) -> Result:
        news = sum(self.circuit.failed_for_now(batch[0].ref.key) for batch, _ in requests)
        self.pace.note_refused([at for _, at in requests], len(requests) - news, result.reply)
        self._down_after = _DOWN_AFTER[result.outcome]
        return replace(result, outcome=Outcome.FAILED) if self._check_down(now) else result

    def _check_down(self, now: float) -> bool:
        self.pace.refresh(0, self.requests, now)  # Another process may have had an acceptance.
        if is_down := now >= self.pace.grant.refusing_since + self._down_after:
            self.circuit.confirm()
        return is_down

    def _start(self, batches: list[list[Event]], now: float) -> list[list[Event]]:
        self._requests.update({id(batch): (batch, now) for batch in batches})
        count = sum(map(len, batches))
        self.sending += count
        self._taken_since += count
        return batches

    def _without_erased(self, events: list[Event]) -> list[Event]:
        def is_erased(event: Event) -> bool:
            return id(event) in self._erased

        erased = [*filter(is_erased, events), *self._waiting.remove(is_erased)]  # or it was halved
        others = [event for event in events if not is_erased(event)]
        self._erased.difference_update(map(id, erased))
        self._end(ERASED, erased)
        return others

    def _end(self, result: Result, events: list[Event]) -> None:
        if events:
            self._held -= len(events)
            self._weight -= sum([event.weight for event in events])
            self.ended.append((result, events))

    def _watch_waiting(self, now: float) -> None:
        if not self._waiting.has_due(now):
            self._saturated_since = NEVER
        elif not self.saturated:
            self._saturated_since = now
            self._taken_since = self.sending
        if self.behind:
            self.behind = self._held > self._share() // 2
        else:
            self.behind = self._excess() > 0 and self._is_too_slow(now)
        if self.behind and self._when_full != "block":
            self._let_go(self._waiting.take_newest(self._excess()), "behind")
        # While an entry's pass lasts, its other sinks can neither retry it nor send the next alert.
        urgent = self._waiting.urgent
        while self._when_full == "defer" and now - urgent.oldest_arrival() > PATIENCE:
            self._let_go([urgent.remove(0)], "behind")

    def _is_too_slow(self, now: float) -> bool:
        watched = now - self._saturated_since
        if watched < (PATIENCE if self._when_full == "drop" else GLANCE):
            return False
        if min(watched, now - self._waiting.fresh.oldest_arrival()) > PATIENCE:
            return True
        # Its best possible pace: as if every request now open were answered this instant.
        return self.waiting > self._taken_since / watched * PATIENCE

    def _keep_only_probes(self, now: float) -> None:
        self.behind = True
        self._saturated_since = NEVER
        if self._probe_at == NEVER:
            self._probe_at = now + self._limits.probe_interval
        is_due = now >= self._probe_at and self._sending_room() and not self._probes
        if is_due and (probe := self._own_probe(now)):
            self._probe_at = now + self._limits.probe_interval
            self._probes.append(probe)
        if self._when_full != "block":
            self._let_go(self._waiting.clear(), "circuit_open")

    def _own_probe(self, now: float) -> list[Event]:
        """A deferring sink's probes come from the broker."""
        if self._when_full == "defer":
            return []
        fresh = self._waiting.take_newest(1)
        return fresh if fresh or self._when_full == "drop" else self._waiting.take_least_tried(now)

    def _let_go(self, events: list[Event], reason: str) -> None:
        outcome = Outcome.DROPPED if self._when_full == "drop" else Outcome.DEFERRED
        self._end(Result(outcome, reason), events)
