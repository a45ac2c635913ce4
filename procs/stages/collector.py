"""The collector: it alone acks, nacks and dead-letters, and gives the window its credit back."""

import contextlib
from collections.abc import Iterable
from typing import Any

from pipeline.broker.nodes import erasures
from pipeline.broker.replication import Replication
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.dead_letters import OffStream
from pipeline.broker.stream.settle import settle
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.fanin import FanIn, Settlement
from pipeline.flow.retry import spent_reason
from pipeline.sinks.buffer.disk import DiskBuffer, buffer_path
from pipeline.sinks.buffer.rows import Stored
from pipeline.telemetry.model import Heartbeat
from procs.runtime.child import Child
from procs.runtime.frames import ToBatcher, ToCollector
from procs.runtime.wiring import Push, Wiring

_SPENT_PER_STEP = 100
_REST_AFTER_FAULT = 1.0


def main(child: Child) -> None:
    with Wiring(child.node) as wiring:
        child.run(Collector(child, wiring))


class Collector:
    def __init__(self, child: Child, wiring: Wiring) -> None:
        self._child = child
        self._broker = child.broker()
        self._inbox = wiring.pull("collector", ToCollector)
        self._batcher: Push[ToBatcher] = wiring.push("batcher")
        settings = child.node.settings
        blocking = {sink.name for sink in settings.sinks if sink.when_full == "block"}
        self._fan_in = FanIn(settings.broker.retry_policy(), blocking)
        self._has_lines = any(sink.ordered for sink in settings.sinks)
        self._replication = Replication(self._broker, is_allowed=child.node.awaits_replicas)
        self._spent_buffers: set[str] = set()
        # By sink, events that are dead letters already, but still in a buffer whose disk is full.
        self._moved: dict[str, set[str]] = {}
        self._move_at = -NEVER
        self._heeded = [0] * child.node.plan.delivery
        self._heeded_by_all = 0

    def sources(self) -> Iterable[Any]:
        return [self._inbox.socket]

    def describe(self, heartbeat: Heartbeat) -> None:
        """What it waits for is in the window, which the batcher reports."""

    def step(self, now: float) -> float | None:
        settlement = Settlement()
        credit = ToBatcher()
        for report in self._inbox.frames():
            self._gather(report, settlement, credit)
        if tags := settlement.tags():
            self._settle(settlement, credit)
            credit.tags += tags
        if (heeded := min(self._heeded)) > self._heeded_by_all:
            self._child.with_redis(lambda: erasures.note_heeded(self._broker, heeded))
            self._heeded_by_all = heeded
        if credit != ToBatcher() and not self._child.stopping:
            self._batcher.send(credit)
        if self._spent_buffers and now >= self._move_at:
            self._move_spent(now)
        if self._child.stopping:
            return None
        return self._move_at if self._spent_buffers else NEVER

    def _gather(self, report: ToCollector, settlement: Settlement, credit: ToBatcher) -> None:
        for result, refs in report.outcomes:
            self._fan_in.add(result, refs, settlement)
        settlement.acks += report.finished
        settlement.rejections += report.rejections
        self._spent_buffers.update(report.spent_buffers)
        credit.tags += report.released
        credit.barriers += report.barriers
        for process, at in report.heeded.items():
            self._heeded[process] = at
        for sink, generation in report.circuits.items():
            credit.circuits[sink] = max(generation, credit.circuits.get(sink, 0))

    def _settle(self, settlement: Settlement, credit: ToBatcher) -> None:
        child = self._child
        refs = self._fan_in.refs
        settled = settle(
            self._broker, settlement, has_lines=self._has_lines, retrying=child.with_redis
        )
        child.counts["entries_acked",] += settled.acked
        rejected = {rejection.message_id: rejection.ids for rejection in settlement.rejections}
        for letter in settled.letters:
            tag = letter.tag
            ids = refs[tag].ids() if tag in refs else rejected[tag.message_id]
            self._note_letter(letter.reason, message_id=tag.message_id, **ids)
        for ended in settlement.passes:
            waiting = [name for name, p in ended.sinks.items() if p.owed and not p.given_up]
            child.counts["entries_nacked",] += bool(waiting)
            for sink in waiting:
                delay = ended.delays.get(sink, 0)
                credit.parked[sink] = min(delay, credit.parked.get(sink, delay))
                if ended.tag.is_retry and sink not in ended.delays:
                    credit.unsent.add(sink)
        credit.parked |= dict.fromkeys(settled.woken, 0)
        refs.clear()

    def _move_spent(self, now: float) -> None:
        """Moves buffered events that are out of tries to the dead letters, then deletes them."""
        sink = self._spent_buffers.pop()
        path = buffer_path(self._child.node.state.buffers, sink)
        if not path.exists():  # It is being replaced, and will be reported again.
            return
        try:
            with contextlib.closing(DiskBuffer(path, create=True)) as buffer:
                if spent := buffer.spent(_SPENT_PER_STEP):
                    self._add_letters(sink, spent)
                    buffer.remove([row.id for row in spent if row.id])
                    self._spent_buffers.add(sink)
                self._moved.pop(sink, None)
        except OutageError as error:
            self._child.repeats.warning("dead_letter_delayed", sink=sink, error=str(error))
            self._spent_buffers.add(sink)
            self._move_at = now + _REST_AFTER_FAULT

    def _add_letters(self, sink: str, spent: list[Stored]) -> None:
        moved = self._moved.setdefault(sink, set())
        rows = [row for row in spent if row.event_id not in moved]
        letters = [
            OffStream(spent_reason(sink, r.tries, r.reply), sink, r.event_id, r.subject)
            for r in rows
        ]
        if not dead_letters.add(self._broker, letters, [row.body for row in rows], can_wait=True):
            raise OutageError("there is no room within source.max_waiting_bytes; see `logmq dlq`")
        self._replication.confirm(needs_one=False)  # The buffer is about to forget them.
        moved.update(row.event_id for row in rows)
        for row, letter in zip(rows, letters, strict=True):
            self._note_letter(letter.reason, sink=sink, **row.event(sink).ref.ids())

    def _note_letter(self, reason: str, **fields: Any) -> None:
        self._child.counts["dead_letters",] += 1
        self._child.repeats.warning("dead_lettered", reason=reason, **fields)
