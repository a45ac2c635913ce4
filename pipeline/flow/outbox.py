"""Holds one sink's events in one delivery process, and decides which to send, defer or drop."""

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
from pipeline.flow.waiting import OneMessage, Waiting, remove_from
from pipeline.flow.work import Event, Outcome, Result, SinkEvents

# A sink that would not take its waiting events within this time has fallen behind.
MAX_WAIT = 1.0
# A saturated sink is measured for this long before it can count as behind. A drop cannot be undone,
# so a sink with when_full = "drop" is measured for all of MAX_WAIT.
MIN_SAMPLE_TIME = 0.25
# An overloaded sink still accepts some events. A sink that accepts none for this long is down.
_DOWN_AFTER = {Outcome.FAILED: 2.0, Outcome.THROTTLED: 5.0}

_STOPPING = Result(Outcome.DEFERRED, "stopping")
_PROBE_TOO_SOON = Result(Outcome.DEFERRED, "circuit_open")


class Limits(Struct, frozen=True):
    """One process's part of a sink's limits."""

    requests: int
    share: int
    share_bytes: int
    probe_interval: float
    process: int = 0  # This is the process's index among the sink's processes.
    has_partitions: bool = False


class Outbox:
    def __init__(self, triggers: Triggers, limits: Limits, when_full: str, pacer: Pacer) -> None:
        self._limits = limits
        self._when_full = when_full
        self._batch_lines = triggers.items
        self._waiting = Waiting(triggers)
        self._probes: deque[list[Event]] = deque()
        # By the id() of its batch, this has each request in flight and the time when it was sent.
        self._requests: dict[int, tuple[list[Event], float]] = {}
        # By its id(), this has the result for each event that was dropped while it was in flight.
        self._dropped: dict[int, Result] = {}
        self.pace = PaceLink(pacer, limits.process)
        self._down_after = NEVER
        self.circuit = Circuit()
        self.ended: list[tuple[Result, list[Event]]] = []
        self.sending = 0
        self._held = 0
        self._weight = 0
        self.behind = False
        self._probe_at = NEVER
        self._offered_probe_at = -NEVER
        self._saturated_since = NEVER
        self._sent_while_saturated = 0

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
            self._hold(events)
        has_backlog = self.saturated or self._held > self.pace.grant.limit * self._batch_lines
        retries = offered.retries
        # A sink that blocks picks its own probes from all that it holds, so these are plain
        # retries.
        if self._when_full == "block":
            retries = retries + offered.probes
        elif self._is_probe_too_soon(offered, now):
            self._end(_PROBE_TOO_SOON, offered.probes)
        else:
            self._probes.extend([event] for event in offered.probes)
        self._waiting.add(offered.fresh, retries, now, by_urgency=has_backlog)

    def add_message(self, events: list[Event]) -> None:
        """Adds events that make one message, which goes before any others."""
        self._hold(events)
        self._waiting.batches.append(OneMessage(events))

    def flush(self) -> None:
        self._waiting.fresh.flush()

    def room_for(self, events: list[Event]) -> int:
        """Returns how many of these events fit in the sink's share of the window."""
        totals = list(accumulate(event.size for event in events))
        by_weight = bisect_right(totals, self._limits.share_bytes - self._weight)
        return max(0, min(by_weight, self._limits.share - self._held))

    def dispatch(self, now: float) -> list[list[Event]]:
        """Returns the batches to send now. The caller must pass each to `finish` when it ends."""
        if self.circuit.has_long_run and now >= self.pace.grant.refusing_since + self._down_after:
            self._check_down(now)
        if self.circuit.is_open:
            self._keep_only_probes(now)
        else:
            self._probe_at = NEVER
        batches = []
        while True:
            wanted = self._wanted(now)
            count = self.pace.ask(wanted, self.requests, now)
            if not count:
                break
            if self._probes:
                batches += self._start([self._probes.popleft()], now)
            else:
                batches += self._start(self._waiting.take(count, self._sending_room(), now), now)
            if count < wanted:
                break
        if not self.circuit.is_open:
            self._shed_if_behind(now)
        return batches

    def finish(self, result: Result, batches: list[list[Event]], now: float) -> None:
        """Records batches that ended with the same result, except any that were deferred since."""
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
            batches = self._note_refused(result, batches)
        events = [event for batch in batches for event in batch]
        self._end(result, self._without_dropped(events) if self._dropped else events)

    def drop(self, test: Callable[[Event], bool], result: Result) -> None:
        """Ends the events that pass the test with `result`, each in flight when its send ends."""
        in_flight = (event for batch, _ in self._requests.values() for event in batch)
        self._dropped |= {id(event): result for event in in_flight if test(event)}
        self._end(result, remove_from(self._probes, test) + self._waiting.remove(test))

    def defer_waiting(self) -> None:
        """Defers every waiting event, whatever `when_full` says. This is for a stop."""
        self._waiting.batches += self._probes
        self._probes.clear()
        self._end(_STOPPING, self._waiting.clear())

    def defer_sending(self, now: float) -> None:
        """Defers the events in flight when a stop times out. The sink may get them twice."""
        self.finish(_STOPPING, [batch for batch, _ in self._requests.values()], now)

    def wake_at(self, now: float) -> float:
        if self.circuit.is_open:
            own = self._probe_at if self._probe_at > now else NEVER
        elif self.saturated:
            is_settled = (self.behind or self._excess() <= 0) and not self._waiting.urgent
            own = NEVER if is_settled else now + MIN_SAMPLE_TIME / 2
        else:
            own = self._waiting.fresh.due_at()
        return min(own, self.pace.grant.ask_at)

    def _is_probe_too_soon(self, offered: SinkEvents, now: float) -> bool:
        """Each partition's batcher offers probes, and the sink should get only one batcher's."""
        if not (offered.probes and self._limits.has_partitions and self.circuit.is_open):
            return False
        if now < self._offered_probe_at:
            return True
        # The pause is longer than a batcher's own, so that the same one cannot always be first.
        self._offered_probe_at = now + 1.25 * self._limits.probe_interval
        return False

    def _share(self) -> int:
        """Returns how many events fit in the share, at the mean weight of those that are held."""
        by_weight = self._limits.share_bytes * self._held // self._weight if self._held else 1
        return min(self._limits.share, max(1, by_weight))

    def _excess(self) -> int:
        return self._held - self._share()

    def _sending_room(self) -> int:
        """Returns how many more events may be in flight, where they still take up the window."""
        if len(self._requests) >= self._limits.requests:
            return 0
        return self._held if self._when_full == "block" else max(0, self._share() - self.sending)

    def _wanted(self, now: float) -> int:
        """Returns how many requests could start now. Batches are asked for one at a time."""
        if not (room := self._sending_room()):
            return 0
        if self._probes or self.circuit.is_open:
            return bool(self._probes)
        if self._waiting.batches or self._batch_lines > 1:
            return self._waiting.has_due(now)
        return min(room, self.waiting, self._limits.requests - len(self._requests))

    def _note_refused(self, result: Result, batches: list[list[Event]]) -> list[list[Event]]:
        """Splits batches in half, to find the event at fault. Returns those that stay whole."""
        whole = []
        for batch in batches:
            if not isinstance(batch, OneMessage) and (middle := len(batch) // 2):
                # The halves go first, so that single events soon show whether the sink refuses
                # everything.
                self._waiting.batches.extendleft((batch[middle:], batch[:middle]))
                continue
            whole.append(batch)
            if result.outcome is Outcome.REFUSED:
                self.circuit.refused(batch[0].ref.key)
        return whole

    def _note_overload(
        self, result: Result, requests: list[tuple[list[Event], float]], now: float
    ) -> Result:
        against_sink = sum(self.circuit.overloaded(batch[0].ref.key) for batch, _ in requests)
        self.pace.note_refused(
            [at for _, at in requests], len(requests) - against_sink, result.reply
        )
        self._down_after = _DOWN_AFTER[result.outcome]
        return replace(result, outcome=Outcome.FAILED) if self._check_down(now) else result

    def _check_down(self, now: float) -> bool:
        # The sink may have accepted a request from another process.
        self.pace.refresh(0, self.requests, now)
        if is_down := now >= self.pace.grant.refusing_since + self._down_after:
            self.circuit.confirm()
        return is_down

    def _start(self, batches: list[list[Event]], now: float) -> list[list[Event]]:
        self._requests.update({id(batch): (batch, now) for batch in batches})
        count = sum(map(len, batches))
        self.sending += count
        self._sent_while_saturated += count
        return batches

    def _without_dropped(self, events: list[Event]) -> list[Event]:
        def is_dropped(event: Event) -> bool:
            return id(event) in self._dropped

        others = [event for event in events if not is_dropped(event)]
        # A dropped event is waiting again if its batch was refused and split in half.
        for event in [*filter(is_dropped, events), *self._waiting.remove(is_dropped)]:
            self._end(self._dropped.pop(id(event)), [event])
        return others

    def _hold(self, events: list[Event]) -> None:
        self._held += len(events)
        self._weight += sum([event.weight for event in events])

    def _end(self, result: Result, events: list[Event]) -> None:
        if events:
            self._held -= len(events)
            self._weight -= sum([event.weight for event in events])
            self.ended.append((result, events))

    def _shed_if_behind(self, now: float) -> None:
        if not self._waiting.has_due(now):
            self._saturated_since = NEVER
        elif not self.saturated:
            self._saturated_since = now
            self._sent_while_saturated = self.sending
        if self.behind:
            self.behind = self._held > self._share() // 2
        else:
            self.behind = self._excess() > 0 and self._is_too_slow(now)
        if self.behind and self._when_full != "block" and (excess := self._excess()) > 0:
            waiting = self._waiting
            take = waiting.take_evenly if self._limits.has_partitions else waiting.take_newest
            self._defer_or_drop(take(excess), "behind")
        # An alert that waits here keeps its entry in the window. Until that ends, the entry's other
        # sinks can neither retry it nor send the destination's next alert. So the wait is bounded.
        urgent = self._waiting.urgent
        while self._when_full == "defer" and now - urgent.oldest_arrival() > MAX_WAIT:
            self._defer_or_drop([urgent.remove(0)], "behind")

    def _is_too_slow(self, now: float) -> bool:
        """Returns whether the sink would need more than MAX_WAIT for the events that wait."""
        watched = now - self._saturated_since
        if watched < (MAX_WAIT if self._when_full == "drop" else MIN_SAMPLE_TIME):
            return False
        if min(watched, now - self._waiting.fresh.oldest_arrival()) > MAX_WAIT:
            return True
        # This assumes the best rate possible, as if every request in flight were answered right
        # now.
        return self.waiting > self._sent_while_saturated / watched * MAX_WAIT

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
            self._defer_or_drop(self._waiting.clear(), "circuit_open")

    def _own_probe(self, now: float) -> list[Event]:
        """Returns a held event to probe with. A sink that defers gets probes from the broker."""
        if self._when_full == "defer":
            return []
        batches = self._waiting.batches
        if batches and isinstance(batches[0], OneMessage):
            return batches.popleft()
        fresh = self._waiting.take_newest(1)
        return fresh if fresh or self._when_full == "drop" else self._waiting.take_least_tried(now)

    def _defer_or_drop(self, events: list[Event], reason: str) -> None:
        outcome = Outcome.DROPPED if self._when_full == "drop" else Outcome.DEFERRED
        self._end(Result(outcome, reason), events)
