"""A shard: judges its destinations' entries in order, and builds their events."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from math import ceil
from typing import Any

from pipeline.alerts.verdict import Verdict
from pipeline.broker.nodes.order import Turn, ask_turn, judge_overdue
from pipeline.entry.parsing import Entry, entry_key, parse
from pipeline.errors import EntryError
from pipeline.events.envelope import event_id
from pipeline.events.routing import Router
from pipeline.flow import NEVER
from pipeline.flow.record import Record
from pipeline.flow.work import Ack, DeliveryTag, Event, Outcome, Result, Retry, SinkEvents
from pipeline.telemetry.model import Heartbeat
from procs.runtime.child import Child
from procs.runtime.frames import ToCollector, ToDelivery, ToShard
from procs.runtime.wiring import Push, Wiring

_NOT_HERE = Result(Outcome.DEFERRED, "unknown_sink")
_NOT_ITS_TURN = Result(Outcome.DEFERRED, "order")
_OUTDATED = Result(Outcome.DROPPED, "its incident has changed since")
_BUSY_POLL = 0.001
_SLOW_POLL = 0.05  # for its turn


def main(child: Child) -> None:
    with Wiring(child.node) as wiring:
        child.run(Shard(child, wiring))


class Shard:
    def __init__(self, child: Child, wiring: Wiring) -> None:
        self._child = child
        self._plan = child.node.plan
        self._inbox = wiring.pull("shard", ToShard, child.index)
        self._deliveries: list[Push[ToDelivery]] = [
            wiring.push("delivery", n) for n in range(self._plan.delivery)
        ]
        self._collector: Push[ToCollector] = wiring.push("collector")
        self._broker = child.broker()
        self._judge = child.node.settings.mode.open_judge(self._broker)
        self._held: deque[ToShard] = deque()  # until it is their turn among the nodes
        self._ask_at = -NEVER
        self._asked_at = -NEVER
        self._waiting_since = NEVER
        self._router = Router(child.node.settings.sinks, child.node.settings.deployment_id)
        self._turns = dict.fromkeys(self._plan.sinks, child.index)

    def sources(self) -> Iterable[Any]:
        return [self._inbox.socket]

    def describe(self, heartbeat: Heartbeat) -> None:
        """What it holds is in the window, which the batcher reports."""

    def step(self, now: float) -> float | None:
        for batch in self._inbox.frames(most=64 if self._held else 1):
            if batch.retries:  # They are judged already.
                self._handle(batch)
            else:
                self._held.append(batch)
        if self._held and now >= self._ask_at and (ready := self._take_in_turn(now)):
            self._handle(ready)
        if self._child.stopping:
            return None
        return self._ask_at if self._held else NEVER

    def _take_in_turn(self, now: float) -> ToShard | None:
        """As much of the first batch as comes before all that other nodes have yet to judge."""
        batch = self._held[0]
        count = len(entries := batch.entries)
        if entries and batch.has_peers:
            turn = self._ask_turn(entries[0])
            if turn.overdue:
                return None  # It has judged those, and asks again at once.
            count = turn.admits(entries)
        if self._waiting_since < now:
            self._child.counts["shard_order_seconds",] += now - self._asked_at
        self._asked_at = now
        if entries and not count:
            self._waiting_since = min(self._waiting_since, now)
            self._ask_at = now + min((now - self._waiting_since) / 8 + _BUSY_POLL, _SLOW_POLL)
            return None
        self._waiting_since = NEVER
        if count == len(entries):
            return self._held.popleft()
        batch.entries = entries[count:]
        return ToShard(entries[:count])

    def _ask_turn(self, first: Entry) -> Turn:
        child = self._child
        broker = self._broker
        turn = child.with_redis(lambda: ask_turn(broker, first.message_id))
        if turn.passed_over:
            seconds = broker.settings.order_wait
            child.repeats.warning("node_passed_over", node=turn.passed_over, seconds=seconds)
        if overdue := turn.overdue:
            lax = child.node.settings.mode.is_lax
            child.with_redis(lambda: judge_overdue(broker, self._judge, overdue, lax=lax))
        return turn

    def _handle(self, batch: ToShard) -> None:
        report = ToCollector()
        sinks: defaultdict[str, SinkEvents] = defaultdict(SinkEvents)
        for event in self._first_pass(batch.entries, report):
            sinks[event.ref.sink].fresh.append(event)
        for retry in batch.retries:
            offered = sinks[retry.tag.sink]
            (offered.probes if retry.probe else offered.retries).extend(
                self._rebuild(retry, report)
            )

        frames = [ToDelivery(signals=batch.signals) for _ in self._deliveries]
        for sink, offered in sinks.items():
            if sink in self._plan.sinks:
                self._spread(sink, offered, frames)
            else:  # A replay owes it to a sink that another node may have.
                report.outcomes.append((_NOT_HERE, [event.ref for event in offered.fresh]))
        for delivery, frame in zip(self._deliveries, frames, strict=True):
            if frame.sinks or frame.signals:
                frame.take_bodies_out()
                delivery.send(frame)
        if report != ToCollector():
            self._collector.send(report)

    def _first_pass(self, entries: list[Entry], report: ToCollector) -> list[Event]:
        if not entries:
            return []
        keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
        began = time.monotonic()
        findings = self._child.with_redis(lambda: self._judge.judge(entries, keys))
        self._child.counts["shard_redis_seconds",] += time.monotonic() - began
        self._child.counts["entries_judged",] += len(entries)

        events = []
        for index, (entry, key) in enumerate(zip(entries, keys, strict=True)):
            finding = findings.get(index)
            if isinstance(finding, str):
                if finding == "copy":
                    report.finished.append(Ack(DeliveryTag(entry.message_id)))
                else:
                    report.released.append(DeliveryTag(entry.message_id))
                continue
            if finding and not finding.sinks:
                self._log_alerts(entry, key, finding.verdict)
            if own := self._router.first_pass(entry, key, finding):
                events += self._in_turn(own, finding, report) if finding else own
            else:
                report.finished.append(Ack(DeliveryTag(entry.message_id), key))
        return events

    def _rebuild(self, retry: Retry, report: ToCollector) -> list[Event]:
        if retry.record.event:
            size = len(retry.body) + 1
            event = Event(retry.whole_ref(), retry.record.event, retry.body, size, size)
            return self._without_outdated([event], retry.record, report)
        try:
            events = self._router.retry(retry, parse(retry.body, lax=True))
        except EntryError as error:
            report.outcomes.append((Result(Outcome.UNDELIVERABLE, str(error)), [retry.whole_ref()]))
            return []
        return self._in_turn(events, retry.record, report)

    def _in_turn(self, events: list[Event], record: Record, report: ToCollector) -> list[Event]:
        events, later = self._router.in_turn(self._without_outdated(events, record, report), record)
        if later:
            report.outcomes.append((_NOT_ITS_TURN, later))
        return events

    def _without_outdated(
        self, events: list[Event], record: Record, report: ToCollector
    ) -> list[Event]:
        if not record.replayed:
            return events
        outdated = [event for event in events if self._router.is_outdated(event, record)]
        for event in outdated:
            report.outcomes.append((_OUTDATED, [event.ref]))
            self._child.log.info("replay_skipped", sink=event.ref.sink, **event.ref.ids())
        return [event for event in events if event not in outdated]

    def _spread(self, sink: str, whole: SinkEvents, frames: list[ToDelivery]) -> None:
        """Gives each of the sink's processes an equal part, starting with a new one each time."""
        processes = self._plan.sinks[sink].processes
        turn = self._turns[sink] + 1
        self._turns[sink] = turn
        for n in range(len(processes)):
            part = SinkEvents(
                *(
                    _part(events, n, len(processes))
                    for events in (whole.fresh, whole.retries, whole.probes)
                )
            )
            if part.fresh or part.retries or part.probes:
                frames[processes[(turn + n) % len(processes)]].sinks[sink] = part

    def _log_alerts(self, entry: Entry, key: str, verdict: Verdict) -> None:
        for alert in verdict:
            topic = alert.kind.topic
            id_ = event_id(key, alert.kind.bit)
            self._child.counts["alerts", topic] += 1
            self._child.log.warning("alert", topic=topic, id=id_, **entry.ids(), **alert.details)


def _part(events: list[Event], number: int, parts: int) -> list[Event]:
    size = ceil(len(events) / parts)
    return events[number * size : (number + 1) * size]
