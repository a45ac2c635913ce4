"""Gathers outcomes, settles them in Redis, and then gives the batcher its credit."""

from random import Random

from pipeline.broker.health.history import NoteTold
from pipeline.entry.partition import MAIN
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.fanin import FanIn, Settlement
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.stages.collector.settling import Settling
from pipeline.stages.collector.spent import SpentEventMover
from pipeline.stages.collector.transfers import Transfers
from pipeline.stages.core import Core, Failure, From, Send
from pipeline.stages.frames import ToBatcher, ToCollector
from pipeline.stages.outages import RepeatedRequest


class Collector(Core):
    def __init__(self, settings: Settings, plan: Plan, partition: int, random: Random) -> None:
        super().__init__()
        self.status.name_partition(partition)
        self._partition = partition
        self._index = plan.index_of(partition)
        self._transfers = Transfers(partition, self.status)
        blocking = {sink.name for sink in settings.sinks if sink.when_full == "block"}
        self._fan_in = FanIn(settings.broker.retry_policy(random), blocking)
        self._dedup_ms = settings.broker.dedup_ms
        self._has_ordered_sinks = any(sink.ordered for sink in settings.sinks)
        self._redis = RepeatedRequest(self.status)
        self._mover = SpentEventMover(self.status)
        # These two gather what arrives while the settlement before is under way.
        self._gathered = Settlement()
        self._gathered_credit = ToBatcher()
        self._settling: Settling | None = None
        self._credit = ToBatcher()

    def wake_at(self, now: float) -> float:
        mover_at = NEVER if self._redis.request else self._mover.due_at
        return min(self._redis.send_at, mover_at, self._transfers.due_at)

    def _receive(self, message: object, now: float) -> None:
        if isinstance(message, ToCollector):
            self._gather(message)
        elif isinstance(message, From):
            self._transfers.receive(message, now, is_stopping=self._is_stopping)
        elif self._mover.is_waiting:
            self._mover.receive(message, now)
        elif isinstance(message, Failure) and not self._can_skip(message):
            self._redis.note_failure(message, now)
        elif self._settling:
            self._redis.note_reply()
            self._settling.note_reply(message)

    def _step(self, now: float) -> None:
        if self._mover.is_waiting:
            return
        if not self._redis.request:
            self._continue_settling()
            # The mover goes between two settlements, so that neither can starve the other.
            if not self._settling and (request := self._mover.next_request(now, self._is_stopping)):
                self._actions.append(request)
                return
        if not self._settling:
            self._start_settling()
        self._actions += self._transfers.take_due(now)
        self._actions += self._redis.take_if_due(now)
        self.is_finished = self._is_stopping and not self._settling and self._transfers.is_idle

    def _can_skip(self, failure: Failure) -> bool:
        """A stop does not wait out an outage only to note in the history who has an alert."""
        is_outage = isinstance(failure.error, OutageError)
        return is_outage and self._is_stopping and isinstance(failure.request, NoteTold)

    def _gather(self, report: ToCollector) -> None:
        settlement = self._gathered
        for result, refs in report.outcomes:
            self._fan_in.add(result, refs, settlement)
        settlement.acks += report.acks
        settlement.rejections += report.rejections
        settlement.told += report.told
        self._mover.add(report.spent_buffers)
        self._transfers.add(report.transfers)
        credit = self._gathered_credit
        credit.tags += report.released
        credit.checkpoint_ids += report.checkpoint_ids
        for sink, generation in report.circuits.items():
            credit.circuits[sink] = max(generation, credit.circuits.get(sink, 0))

    def _start_settling(self) -> None:
        self._settling = Settling(self._gathered, self._dedup_ms, self._has_ordered_sinks)
        self._credit = self._gathered_credit
        self._gathered = Settlement()
        self._gathered_credit = ToBatcher()
        self._continue_settling()

    def _continue_settling(self) -> None:
        if not self._settling:
            return
        if request := self._settling.next_request():
            self._redis.start(request)
            return
        self._report(self._settling)
        self._settling = None
        if self._credit != ToBatcher() and not self._is_stopping:
            self._actions.append(Send(self._credit, self._index))

    def _report(self, settling: Settling) -> None:
        settlement = settling.settlement
        credit = self._credit
        credit.tags += settlement.tags()
        if self._partition != MAIN and (settlement.told or settling.total.dead_letters):
            self._transfers.add([MAIN])
        if settling.total.acked:
            self.status.counts["entries_acked",] += settling.total.acked
        rejected = {rejection.message_id: rejection.ids for rejection in settlement.rejections}
        for dead_letter in settling.total.dead_letters:
            message_id = dead_letter.tag.message_id
            ref = settlement.refs.get(dead_letter.tag)
            ids = ref.ids() if ref else rejected[message_id]
            self.status.counts["dead_letters",] += 1
            self.status.repeating(
                "dead_lettered", reason=dead_letter.reason, message_id=message_id, **ids
            )
        for update in settlement.updates:
            sinks = update.sinks_to_retry()
            self.status.counts["entries_nacked",] += bool(sinks)
            for sink in sinks:
                delay = update.delays.get(sink, 0)
                credit.parked[sink] = min(delay, credit.parked.get(sink, delay))
                if update.tag.is_retry and sink not in update.delays:
                    credit.unsent.add(sink)
        credit.parked |= dict.fromkeys(settling.total.unblocked_sinks, 0)
