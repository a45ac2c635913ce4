"""Passes each frame's events to their sinks' senders, and reports the outcomes to the collector."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from random import Random

from pipeline.alerts.verdict import WIDESPREAD_BITS
from pipeline.common.groups import group_by
from pipeline.entry.partition import MAIN, partition_of_key
from pipeline.erasure.scope import ERASED, Erasure, Erasures
from pipeline.flow import NEVER
from pipeline.flow.outbox import Outbox
from pipeline.flow.pace.rule import Pacer
from pipeline.flow.work import Event, EventRef, Outcome, Result, Told
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.sinks.buffer.requests import BufferReply
from pipeline.stages.core import Core, Failure, Send
from pipeline.stages.delivery.buffered import BufferedSender
from pipeline.stages.delivery.sender import Sender, SendsEnded
from pipeline.stages.frames import Checkpoint, Signals, ToCollector, ToDelivery
from pipeline.telemetry.model import Heartbeat

# In a drain, events that are still unsent after this long go back to the broker.
_DRAIN_SENDING = 2.0
# While requests are open, outcomes gather up to this time or count, so that many are acked at once.
_GATHER_TIME = 0.02
_GATHER_COUNT = 500


class Delivery(Core):
    def __init__(
        self,
        settings: Settings,
        plan: Plan,
        index: int,
        *,
        pacers: Mapping[str, Pacer],
        checkpoint_wait: float,
        random: Random,
    ) -> None:
        """A checkpoint waits up to `checkpoint_wait` for the requests that are open."""
        super().__init__()
        self._shutdown_timeout = settings.shutdown_timeout
        self._plan = plan
        self._checkpoint_wait = checkpoint_wait
        self._gather_count = min(_GATHER_COUNT, plan.window // 8 // plan.delivery)
        self._senders: dict[str, Sender] = {}
        for name, sink in plan.sinks_of(index).items():
            limits = plan.limits(sink, index)
            if sink.settings.buffer == "disk":
                # What the outbox defers goes back to the buffer. `when_full` is for the buffer.
                outbox = Outbox(sink.triggers, limits, "defer", pacers[name])
                policy = settings.broker.retry_policy(random)
                self._senders[name] = BufferedSender(
                    sink.settings,
                    plan.retries_at_once(sink),
                    limits,
                    policy,
                    outbox,
                    self.status,
                    self._actions,
                )
            else:
                outbox = Outbox(sink.triggers, limits, sink.settings.when_full, pacers[name])
                self._senders[name] = Sender(sink.settings, outbox, self.status, self._actions)
        self._known_circuits = dict.fromkeys(self._senders, 0)
        self._outcomes: defaultdict[Result, list[EventRef]] = defaultdict(list)
        # Each partition has a collector of its own.
        self._reports: defaultdict[int, ToCollector] = defaultdict(ToCollector)
        self._report_at = NEVER
        self._checkpoint_arrivals = Counter[tuple[int, int]]()
        self._checkpoints: list[Checkpoint] = []
        self._checkpoints_due_at = NEVER

    def erase(self, erasures: Sequence[Erasure]) -> None:
        for sender in self._senders.values():
            sender.drop(Erasures(erasures).covers_event, ERASED)

    def wake_at(self, now: float) -> float:
        times = [sender.wake_at(now) for sender in self._senders.values()]
        deadlines = (self._stop_sending_at, self._give_up_at, self._checkpoints_due_at)
        return min(self._report_at, NEVER, *times, *(at for at in deadlines if at > now))

    def describe(self, heartbeat: Heartbeat) -> None:
        heartbeat.sinks = {
            name: sender.describe(heartbeat.at) for name, sender in self._senders.items()
        }

    @property
    def _stop_sending_at(self) -> float:
        return self._drain_began + min(_DRAIN_SENDING, self._shutdown_timeout / 2)

    @property
    def _give_up_at(self) -> float:
        return self._drain_began + self._shutdown_timeout

    def _receive(self, message: object, now: float) -> None:
        match message:
            case SendsEnded():
                self._senders[message.sink].note_ended(message.sent, now)
            case ToDelivery():
                message.restore_bodies()
                for name, events in message.sinks.items():
                    self._senders[name].offer(events, now)
                if message.signals:
                    self._apply_signals(message.signals, now)
            case BufferReply():
                sender = self._senders[message.sink]
                assert isinstance(sender, BufferedSender)
                sender.note_reply(message, now)
                if message.has_spent:
                    self._reports[MAIN].spent_buffers.append(message.sink)
            case Failure():
                # A buffer reports an outage in its reply, so no error is expected here.
                raise message.error

    def _step(self, now: float) -> None:
        for sender in self._senders.values():
            self._step_sender(sender, now)
        is_busy = any(sender.outbox.requests for sender in self._senders.values())
        if self._checkpoints and (not is_busy or now >= self._checkpoints_due_at):
            self._return_checkpoints()
        if self._is_stopping and not is_busy:
            are_closed = [sender.close() for sender in self._senders.values()]
            self.is_finished = all(are_closed)
        self._send_report(now, is_busy)

    def _step_sender(self, sender: Sender, now: float) -> None:
        outbox = sender.outbox
        is_draining = now >= self._drain_began
        if is_draining:
            outbox.flush()
        if now >= self._give_up_at:
            outbox.defer_sending(now)
        is_hopeless = is_draining and outbox.circuit.is_open
        is_stopping = self._is_stopping or is_hopeless or now >= self._stop_sending_at
        for result, events in sender.step(now, is_stopping=is_stopping):
            self._note_outcome(sender, result, events, now)
        for event in sender.told:
            self._reports[self._history_of(event.ref)].told.append(Told(event.id, sender.sink))
            self._report_at = min(self._report_at, now + _GATHER_TIME)
        sender.told.clear()
        if outbox.circuit.generation != self._known_circuits[sender.sink]:
            self._report_circuit(sender)

    def _history_of(self, ref: EventRef) -> int:
        """Returns the partition that raised an alert, so that who was told follows it from there.

        A disk buffer does not keep that, but the alert's destination shows it.
        """
        if ref.tag.message_id or ref.kind & WIDESPREAD_BITS or not ref.subject:
            return ref.partition
        partition = partition_of_key(ref.subject, self._plan.partition_count)
        return partition if partition in self._plan.served else MAIN

    def _apply_signals(self, signals: Signals, now: float) -> None:
        for name, sender in self._senders.items():
            if signals.flush:
                sender.outbox.flush()
            if sender.outbox.circuit.learn(signals.circuits.get(name, 0)):
                self._known_circuits[name] = sender.outbox.circuit.generation
        if checkpoint := signals.checkpoint:
            # All that came before the checkpoint is here once each of its shards has passed it on.
            key = (checkpoint.partition, checkpoint.id)
            self._checkpoint_arrivals[key] += 1
            if self._checkpoint_arrivals[key] == len(self._plan.shards_of(checkpoint.partition)):
                del self._checkpoint_arrivals[key]
                self._note_checkpoint(checkpoint, now)

    def _note_checkpoint(self, checkpoint: Checkpoint, now: float) -> None:
        if not checkpoint.waits_for_sends:
            self._reports[checkpoint.partition].checkpoint_ids.append(checkpoint.id)
            return
        self._checkpoints.append(checkpoint)
        self._checkpoints_due_at = now + self._checkpoint_wait
        if checkpoint.erasures:
            self.erase(checkpoint.erasures)

    def _return_checkpoints(self) -> None:
        is_erasing = any(sender.is_dropping for sender in self._senders.values())
        waiting = []
        for checkpoint in self._checkpoints:
            if checkpoint.erasures and is_erasing:
                waiting.append(checkpoint)
            else:
                self._reports[checkpoint.partition].checkpoint_ids.append(checkpoint.id)
        self._checkpoints = waiting

    def _note_outcome(
        self, sender: Sender, result: Result, events: list[Event], now: float
    ) -> None:
        self._outcomes[result] += [event.ref for event in events]
        self._report_at = min(self._report_at, now + _GATHER_TIME)
        if result.outcome is Outcome.DEFERRED:
            self.status.counts["sink_deferred", sender.sink, result.reply] += len(events)
        elif result.outcome is Outcome.DROPPED:
            ids = {} if result == ERASED else events[0].ref.ids()
            sender.count_drop(result.reply, len(events), **ids)

    def _report_circuit(self, sender: Sender) -> None:
        circuit = sender.outbox.circuit
        self._known_circuits[sender.sink] = circuit.generation
        if circuit.is_open:
            self.status.repeating("circuit_opened", sink=sender.sink, error=sender.last_error)
        else:
            self.status.repeating("circuit_closed", sink=sender.sink)
        # The batcher takes only probes while a circuit is open, but a buffer takes every event.
        if not isinstance(sender, BufferedSender):
            for partition in self._plan.streams:
                self._reports[partition].circuits[sender.sink] = circuit.generation

    def _send_report(self, now: float, is_busy: bool) -> None:
        reports = self._reports
        gathered = sum(map(len, self._outcomes.values()))
        is_urgent = any(r.checkpoint_ids or r.circuits or r.spent_buffers for r in reports.values())
        is_due = not is_busy or now >= self._report_at or gathered >= self._gather_count
        if not (is_urgent or ((gathered or reports) and is_due)):
            return
        # A drop must be counted before it is acked, in case this process then dies.
        self.status.is_urgent |= any(r.outcome is Outcome.DROPPED for r in self._outcomes)
        for result, refs in self._outcomes.items():
            for partition, own in self._by_partition(refs).items():
                reports[partition].outcomes.append((result, own))
        self._actions += [Send(report, self._plan.index_of(n)) for n, report in reports.items()]
        self._outcomes.clear()
        reports.clear()
        self._report_at = NEVER

    def _by_partition(self, refs: list[EventRef]) -> dict[int, list[EventRef]]:
        if self._plan.partition_count == 1:
            return {MAIN: refs}
        return group_by(refs, attrgetter("partition"))
