"""A delivery process: sends events to the sinks, many at once, and reports each outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from pipeline.events.erasures import Erasure, Erasures
from pipeline.flow import NEVER
from pipeline.flow.outbox import Outbox
from pipeline.flow.quarantine import barrier_wait
from pipeline.flow.work import ERASED, Event, EventRef, Outcome, Result
from pipeline.settings.sizing import SinkPlan
from pipeline.sinks.buffer.disk import buffer_path
from pipeline.sinks.buffer.driver import BufferedDriver
from pipeline.sinks.driver import Driver
from pipeline.sinks.guarded import GuardedTransport
from pipeline.telemetry.model import Heartbeat, SinkState
from procs.runtime.child import Child
from procs.runtime.frames import ToCollector, ToDelivery
from procs.runtime.wiring import Push, Wiring

# In a drain, events that are still unsent after this long go back to the broker.
_DRAIN_SENDING = 2.0
# While requests are open, outcomes gather this long, so that the collector acks many at once.
_GATHER_TIME = 0.02
_GATHER_COUNT = 500


def main(child: Child) -> None:
    with Wiring(child.node) as wiring:
        child.run(Delivery(child, wiring))


class Delivery:
    def __init__(self, child: Child, wiring: Wiring) -> None:
        self._child = child
        self._inbox = wiring.pull("delivery", ToDelivery, child.index)
        self._collector: Push[ToCollector] = wiring.push("collector")
        self._drivers = {
            name: self._make_driver(name, sink)
            for name, sink in child.node.plan.sinks.items()
            if child.index in sink.processes
        }
        self._known_circuits = dict.fromkeys(self._drivers, 0)
        self._last_errors: dict[str, str] = {}
        self._outcomes: defaultdict[Result, list[EventRef]] = defaultdict(list)
        self._report = ToCollector()
        self._report_at = NEVER
        self._barriers = 0
        self._barriers_at = NEVER
        self._barrier_wait = barrier_wait(child.node.suspicions)
        self._gather_count = min(
            _GATHER_COUNT, child.node.plan.window // 8 // child.node.plan.delivery
        )
        self._passed_on = Counter[int]()  # by erasure, the shards that have
        self._heeding = 0  # the erasure to report once the buffers are through
        if child.node.erasures:
            self._erase(child.node.erasures)

    def sources(self) -> Iterable[Any]:
        return [self._inbox.socket, *(s.transport.fileno() for s in self._drivers.values())]

    def describe(self, heartbeat: Heartbeat) -> None:
        for name, driver in self._drivers.items():
            box = driver.outbox
            state = SinkState(
                box.waiting,
                box.sending,
                box.requests,
                box.saturated,
                box.behind,
                box.circuit.is_open,
                last_error=self._last_errors.get(name, ""),
            )
            heartbeat.sinks[name] = state
            grant = box.pace.grant
            state.limit = grant.limit
            state.rate_limit = grant.rate
            state.limited_by = grant.cause
            if isinstance(driver, BufferedDriver):
                state.buffered = driver.file.stored
                state.buffer_bytes = driver.file.used_bytes
                state.buffer_full = driver.is_full
                state.buffer_uncounted = not driver.file.is_counted
                state.buffer_down = state.buffer_uncounted and driver.file.outage is not None

    def step(self, now: float) -> float | None:
        for frame in self._inbox.frames():
            self._accept(frame, now)
        child = self._child
        timeout = self._child.node.settings.shutdown_timeout
        give_up_at = child.drain_began + timeout
        stop_sending_at = child.drain_began + min(_DRAIN_SENDING, timeout / 2)
        for name, driver in self._drivers.items():
            outbox = driver.outbox
            if now >= child.drain_began:
                outbox.flush()
            if now >= give_up_at:
                outbox.defer_sending(now)
            hopeless = now >= child.drain_began and outbox.circuit.is_open
            stopping = now >= stop_sending_at or child.stopping or hopeless
            for result, events in driver.pump(now, stopping=stopping):
                self._note_outcome(name, result, events, now)
            self._note_circuit(name, driver)
            if isinstance(driver, BufferedDriver):
                self._note_buffer(name, driver)

        if self._heeding and not any(
            isinstance(d, BufferedDriver) and d.is_erasing for d in self._drivers.values()
        ):
            self._report.heeded[child.index] = self._heeding
            self._heeding = 0
        busy = any(driver.outbox.requests for driver in self._drivers.values())
        if self._barriers and (not busy or now >= self._barriers_at):
            self._report.barriers = self._barriers
            self._barriers = 0
            self._barriers_at = NEVER
        self._send_report(now, busy)
        if child.stopping and not busy:
            self._close_buffers(now)
            return None
        times = [driver.wake_at(now) for driver in self._drivers.values()]
        times += [at for at in (stop_sending_at, give_up_at) if at > now]
        return min(self._report_at, self._barriers_at, *times)

    def _make_driver(self, name: str, sink: SinkPlan) -> Driver | BufferedDriver:
        node = self._child.node
        limits = node.plan.limits(sink, self._child.index)
        buffered = sink.settings.buffer == "disk"
        when_full = "defer" if buffered else sink.settings.when_full
        outbox = Outbox(sink.triggers, limits, when_full, node.pacers[name])
        transport = GuardedTransport(sink.settings, limits.requests)
        driver = Driver(outbox, transport, partial(self._on_send, name))
        if not buffered:
            return driver
        path = buffer_path(node.state.buffers, name)
        policy = node.settings.broker.retry_policy()
        return BufferedDriver(driver, sink.settings, sink.triggers.items, limits, path, policy)

    def _accept(self, frame: ToDelivery, now: float) -> None:
        frame.put_bodies_back()
        for name, offered in frame.sinks.items():
            self._drivers[name].offer(offered, now)
        if (signals := frame.signals) is None:
            return
        if signals.barrier:
            self._barriers = self._barriers + 1
            self._barriers_at = now + self._barrier_wait
        if signals.erasures:
            self._passed_on[latest := signals.erasures[-1].at] += 1
            if self._passed_on[latest] == self._child.node.plan.shards:
                self._erase(signals.erasures)
                self._heeding = latest
        for name, driver in self._drivers.items():
            if signals.flush:
                driver.outbox.flush()
            if driver.outbox.circuit.learn(signals.circuits.get(name, 0)):
                self._known_circuits[name] = driver.outbox.circuit.generation

    def _erase(self, erasures: Sequence[Erasure]) -> None:
        for driver in self._drivers.values():
            driver.erase(Erasures(erasures))

    def _on_send(self, sink: str, result: Result, batches: list[list[Event]]) -> None:
        counts = self._child.counts
        count = sum(map(len, batches))
        counts["sink_requests", sink] += len(batches)
        if result.outcome is Outcome.ACCEPTED:
            counts["sink_accepted", sink] += count
        elif result.outcome is not Outcome.DEFERRED:
            counts["sink_failed", sink] += count
            self._last_errors[sink] = result.reply
            ids = batches[0][0].ref.ids()
            self._child.repeats.warning("send_failed", count, sink=sink, error=result.reply, **ids)

    def _note_outcome(self, sink: str, result: Result, events: list[Event], now: float) -> None:
        self._outcomes[result] += [event.ref for event in events]
        self._report_at = min(self._report_at, now + _GATHER_TIME)
        if result.outcome is Outcome.DEFERRED:
            self._child.counts["sink_deferred", sink, result.reply] += len(events)
        elif result.outcome is Outcome.DROPPED:
            ids = {} if result == ERASED else events[0].ref.ids()
            self._count_drop(sink, result.reply, len(events), **ids)

    def _count_drop(self, sink: str, reason: str, count: int, **ids: str) -> None:
        self._child.counts["sink_dropped", sink, reason] += count
        self._child.repeats.warning("events_dropped", count, sink=sink, reason=reason, **ids)

    def _close_buffers(self, now: float) -> None:
        for name, driver in self._drivers.items():
            if isinstance(driver, BufferedDriver):
                if lost := driver.close(now):
                    self._count_drop(name, "buffer_full", lost)
                self._note_buffer(name, driver)

    def _note_buffer(self, name: str, driver: BufferedDriver) -> None:
        file = driver.file
        self._child.set_outage(f"buffer {name}", file.outage)
        while file.news:
            event, fields = file.news.pop(0)
            log = self._child.log.error if "error" in fields else self._child.log.info
            log(event, sink=name, **fields)
        if file.has_spent:
            file.has_spent = False
            self._report.spent_buffers.append(name)

    def _note_circuit(self, name: str, driver: Driver | BufferedDriver) -> None:
        circuit = driver.outbox.circuit
        if circuit.generation == self._known_circuits[name]:
            return
        self._known_circuits[name] = circuit.generation
        if circuit.is_open:
            self._child.repeats.warning(
                "circuit_opened", sink=name, error=self._last_errors.get(name)
            )
        else:
            self._child.repeats.warning("circuit_closed", sink=name)
        if isinstance(driver, Driver):  # A buffered sink's circuit is no concern of the broker's.
            self._report.circuits[name] = circuit.generation

    def _send_report(self, now: float, busy: bool) -> None:
        report = self._report
        gathered = sum(map(len, self._outcomes.values()))
        urgent = report.barriers or report.circuits or report.spent_buffers or report.heeded
        ripe = not busy or now >= self._report_at or gathered >= self._gather_count
        if urgent or (gathered and ripe):
            if any(result.outcome is Outcome.DROPPED for result in self._outcomes):
                self._child.heartbeat()  # A drop is counted before it is acked.
            report.outcomes = list(self._outcomes.items())
            self._collector.send(report)
            self._outcomes.clear()
            self._report = ToCollector()
            self._report_at = NEVER
