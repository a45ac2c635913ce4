"""A shard judges its destinations' entries in order, and builds their events."""

from collections import defaultdict, deque
from math import ceil

from pipeline.alerts.verdict import Verdict
from pipeline.broker.health.judge import AdoptSpans, Finding, Judged, JudgeEntries
from pipeline.broker.nodes.order import CheckOrder, JudgeForPeer, OrderLimit
from pipeline.broker.transfer.requests import Transfer, Transferred
from pipeline.entry.parsing import Entry, entry_key, parse
from pipeline.entry.partition import MAIN, partition_of
from pipeline.errors import EntryError, OutageError
from pipeline.events.envelope import event_id
from pipeline.events.routing import Router
from pipeline.flow import NEVER
from pipeline.flow.record import Record
from pipeline.flow.work import OUTDATED, Ack, DeliveryTag, Event, Outcome, Result, Retry, SinkEvents
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.stages.core import Core, Failure, Send
from pipeline.stages.frames import Signals, ToCollector, ToDelivery, ToShard
from pipeline.stages.outages import RepeatedRequest
from pipeline.stages.status import Status

_UNKNOWN_SINK = Result(Outcome.DEFERRED, "unknown_sink")
_BEHIND_EARLIER_ALERT = Result(Outcome.DEFERRED, "order")
# While it waits for a peer, the shard asks again after an eighth of its wait, within these bounds.
_MIN_POLL = 0.001
_MAX_POLL = 0.05
# A disabling goes to the main stream before its alert is sent. But if that is down, or has much
# else to get first, the collector sees to it later.
_MAX_LISTING_PAGES = 3
_PAUSE_AFTER_MAIN_FAILS = 60.0


class Shard(Core):
    """One partition's part of a shard's process."""

    def __init__(
        self,
        settings: Settings,
        plan: Plan,
        index: int,
        partition: int = MAIN,
        status: Status | None = None,
    ) -> None:
        super().__init__(status)
        self._plan = plan
        self._partition = partition
        self._order_wait = settings.broker.order_wait
        self._is_lax = settings.mode.is_lax
        self._router = Router(settings.sinks, settings.deployment_id, partition)
        # These entries have disabled a destination, and wait until senders can see that.
        self._unlisted: tuple[JudgeEntries, dict[int, Finding]] | None = None
        self._pages_left = 0
        self._list_from = -NEVER
        self._redis = RepeatedRequest(self.status)
        self._batches: deque[ToShard] = deque()
        self._judging_since = 0.0
        self._waiting_since = NEVER
        self._checked_at = -NEVER
        self._check_at = -NEVER
        self._rotations = dict.fromkeys(plan.sinks, index)

    def wake_at(self, now: float) -> float:
        if self._redis.request:
            return self._redis.send_at
        return self._check_at if self._batches else NEVER

    def _receive(self, message: object, now: float) -> None:
        match message:
            case ToShard(retries=[]):
                self._batches.append(message)
            case ToShard():  # Retries have their verdicts, so they wait for nothing.
                self._send_retries(message.retries)
            case Transferred() | Failure(request=Transfer(), error=OutageError()):
                self._note_listed(message, now)
            case Failure():
                self._redis.note_failure(message, now)
            case _:
                request = self._redis.request
                self._redis.note_reply()
                if isinstance(message, OrderLimit):
                    self._apply_order_limit(message, now)
                elif isinstance(request, AdoptSpans):
                    self._batches.popleft()
                    self._send([], None, ToCollector(transfers={MAIN}))
                elif isinstance(message, Judged) and isinstance(request, JudgeEntries):
                    self._note_judged(request, message.findings, now)

    def _step(self, now: float) -> None:
        while self._batches and not self._redis.request:
            batch = self._batches[0]
            if batch.spans is not None:
                self._redis.start(AdoptSpans(batch.spans))
            elif not batch.entries:
                self._send([], self._batches.popleft().signals, ToCollector())
            elif not batch.has_peers:
                self._judge(batch.entries, now)
            elif now >= self._check_at:
                order_wait_ms = round(self._order_wait * 1000)
                next_id = batch.entries[0].message_id
                self._redis.start(CheckOrder(next_id=next_id, order_wait_ms=order_wait_ms))
            else:
                break
        self.is_finished = self._is_stopping
        if not self.is_finished:
            self._actions += self._redis.take_if_due(now)

    def _apply_order_limit(self, limit: OrderLimit, now: float) -> None:
        if node := limit.timed_out_node:
            self.status.repeating("node_passed_over", node=node, seconds=self._order_wait)
        if limit.stuck:
            self._redis.start(JudgeForPeer(limit.stuck, self._is_lax))
            return
        if self._waiting_since < now:
            self.status.counts["shard_order_seconds",] += now - self._checked_at
        self._checked_at = now
        entries = self._batches[0].entries
        if count := limit.count_allowed(entries):
            self._judge(entries[:count], now)
        else:
            self._waiting_since = min(self._waiting_since, now)
            self._check_at = now + min((now - self._waiting_since) / 8 + _MIN_POLL, _MAX_POLL)

    def _judge(self, entries: list[Entry], now: float) -> None:
        keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
        self._redis.start(JudgeEntries(entries, keys))
        self._judging_since = now
        self._waiting_since = NEVER

    def _note_judged(self, judged: JudgeEntries, findings: dict[int, Finding], now: float) -> None:
        may_list = self._partition != MAIN and now >= self._list_from
        if may_list and any(map(_has_disabled, findings.values())):
            self._unlisted = (judged, findings)
            self._pages_left = _MAX_LISTING_PAGES
            self._redis.start(Transfer(self._partition, MAIN))
        else:
            self._send_judged(judged, findings, now)

    def _note_listed(self, reply: Transferred | Failure, now: float) -> None:
        self._redis.note_reply()
        self._pages_left -= 1
        if isinstance(reply, Failure):
            self._list_from = now + _PAUSE_AFTER_MAIN_FAILS
        elif reply.has_more and self._pages_left:
            self._redis.start(Transfer(self._partition, MAIN))
            return
        assert self._unlisted
        self._send_judged(*self._unlisted, now)
        self._unlisted = None

    def _send_judged(self, judged: JudgeEntries, findings: dict[int, Finding], now: float) -> None:
        moved = [judged.entries[index] for index, found in findings.items() if found == "moved"]
        self.status.counts["shard_redis_seconds",] += now - self._judging_since
        self.status.counts["entries_judged",] += len(judged.entries) - len(moved)
        self._count_attempts(judged.entries, findings)
        report = ToCollector()
        if moved:
            count = self._plan.partition_count
            self.status.counts["entries_moved",] += len(moved)
            report.transfers = {partition_of(e.tenant_id, e.destination_id, count) for e in moved}
        if self._partition != MAIN and any(map(_is_new, findings.values())):
            report.transfers.add(MAIN)  # The history is there.
        events = []
        for index, (entry, key) in enumerate(zip(judged.entries, judged.keys, strict=True)):
            finding = findings.get(index)
            if isinstance(finding, str):
                if finding == "copy":
                    report.acks.append(Ack(DeliveryTag(entry.message_id)))
                else:
                    report.released.append(DeliveryTag(entry.message_id))
                continue
            if finding and not finding.sinks:
                self._log_alerts(entry, key, finding.verdict)
            if own := self._router.events_for(entry, key, finding):
                events += self._sendable(own, finding, report) if finding else own
            else:
                report.acks.append(Ack(DeliveryTag(entry.message_id), key))

        batch = self._batches[0]
        batch.entries = batch.entries[len(judged.entries) :]
        self._send(events, None if batch.entries else self._batches.popleft().signals, report)

    def _count_attempts(self, entries: list[Entry], findings: dict[int, Finding]) -> None:
        """Counts the attempts that Redis had no record of, which leaves out copies."""
        new = [e.failed for i, e in enumerate(entries) if i not in findings or _is_new(findings[i])]
        self.status.counts["attempts", "failed"] += sum(new)
        self.status.counts["attempts", "success"] += len(new) - sum(new)

    def _send(self, events: list[Event], signals: Signals | None, report: ToCollector) -> None:
        by_sink: defaultdict[str, SinkEvents] = defaultdict(SinkEvents)
        for event in events:
            by_sink[event.ref.sink].fresh.append(event)
        self._send_frames(by_sink, signals, report)

    def _send_retries(self, retries: list[Retry]) -> None:
        report = ToCollector()
        by_sink: defaultdict[str, SinkEvents] = defaultdict(SinkEvents)
        for retry in retries:
            events = by_sink[retry.tag.sink]
            if retry.is_for_digest:
                events.for_digest += self._rebuild(retry, report)
            elif retry.is_probe:
                events.probes += self._rebuild(retry, report)
            else:
                events.retries += self._rebuild(retry, report)
        self._send_frames(by_sink, None, report)

    def _rebuild(self, retry: Retry, report: ToCollector) -> list[Event]:
        if retry.record.event:
            size = len(retry.body) + 1
            event = Event(
                retry.whole_ref(self._partition), retry.record.event, retry.body, size, size
            )
            return self._without_outdated([event], retry.record, report)
        try:
            events = self._router.events_to_retry(retry, parse(retry.body, lax=True))
        except EntryError as error:
            report.outcomes.append(
                (Result(Outcome.UNDELIVERABLE, str(error)), [retry.whole_ref(self._partition)])
            )
            return []
        # The alerts of a digest go together, so none waits for another.
        return events if retry.is_for_digest else self._sendable(events, retry.record, report)

    def _sendable(self, events: list[Event], record: Record, report: ToCollector) -> list[Event]:
        """Returns the events that can be sent now, and reports the outcomes of the others."""
        current = self._without_outdated(events, record, report)
        sendable, blocked = self._router.split_blocked(current, record)
        if blocked:
            report.outcomes.append((_BEHIND_EARLIER_ALERT, blocked))
        return sendable

    def _without_outdated(
        self, events: list[Event], record: Record, report: ToCollector
    ) -> list[Event]:
        if not record.replayed:
            return events
        outdated = [event for event in events if self._router.is_outdated(event, record)]
        for event in outdated:
            report.outcomes.append((OUTDATED, [event.ref]))
            self.status.info("replay_skipped", sink=event.ref.sink, **event.ref.ids())
        return [event for event in events if event not in outdated]

    def _send_frames(
        self, by_sink: dict[str, SinkEvents], signals: Signals | None, report: ToCollector
    ) -> None:
        frames = [ToDelivery(signals=signals) for _ in range(self._plan.delivery)]
        for sink, events in by_sink.items():
            if sink in self._plan.sinks:
                self._spread(sink, events, frames)
            else:  # A replayed entry can be for a sink that only another node has.
                report.outcomes.append((_UNKNOWN_SINK, [event.ref for event in events.fresh]))
        for index, frame in enumerate(frames):
            if frame.sinks or frame.signals:
                frame.share_bodies()
                self._actions.append(Send(frame, index))
        if report != ToCollector():
            self._actions.append(Send(report, self._plan.index_of(self._partition)))

    def _spread(self, sink: str, events: SinkEvents, frames: list[ToDelivery]) -> None:
        """Gives each of the sink's processes an equal part, and rotates which is the first."""
        processes = self._plan.sinks[sink].processes
        count = len(processes)
        self._rotations[sink] += 1
        for number in range(count):
            part = SinkEvents(
                fresh=_part(events.fresh, number, count),
                retries=_part(events.retries, number, count),
                probes=_part(events.probes, number, count),
                for_digest=_part(events.for_digest, number, count),
            )
            if part.fresh or part.retries or part.probes or part.for_digest:
                frames[processes[(self._rotations[sink] + number) % count]].sinks[sink] = part

    def _log_alerts(self, entry: Entry, key: str, verdict: Verdict) -> None:
        for alert in verdict:
            self.status.note_alert(alert, event_id(key, alert.kind.bit), entry)


def _is_new(finding: Finding) -> bool:
    return isinstance(finding, Record) and finding.is_new


def _has_disabled(finding: Finding) -> bool:
    return isinstance(finding, Record) and "disabled_at" in finding.raised


def _part(events: list[Event], number: int, count: int) -> list[Event]:
    size = ceil(len(events) / count)
    return events[number * size : (number + 1) * size]
