"""A partition's part in finding a widespread failure. pipeline/broker/widespread/ has the rest.

Saved batches pass through here on their way to the shards, and their signs are reported to the main
stream. A batch in which failures are common waits until the other partitions have got as far, since
it must not count against its destinations if they all turn out to fail. No other batch waits.
"""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from pipeline.alerts.rules import Widespread
from pipeline.alerts.sampling import Sampler
from pipeline.broker.overview import SILENT_AFTER, Overview
from pipeline.broker.widespread.requests import (
    Announce,
    Announced,
    FindLastSuccesses,
    LastSuccesses,
    Merged,
    Report,
    ReportSigns,
    Span,
)
from pipeline.entry.parsing import Entry
from pipeline.entry.partition import MAIN
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.settings.schema import Settings
from pipeline.stages.batcher.announcer import Announcer
from pipeline.stages.core import At, Failure, From
from pipeline.stages.frames import Signals
from pipeline.stages.outages import RETRY_INTERVAL
from pipeline.stages.status import Status

# The lookout reports this often: while some batcher waits, while it has entries, and when idle.
_WANTED_INTERVAL = 0.04
_BUSY_INTERVAL = 0.25
_IDLE_INTERVAL = 1.0
_FORGET_LOOKUPS_INTERVAL = 10.0
# A batcher that holds no entry from the time of an alert leaves it to the others for this long.
_ANNOUNCE_DELAY = 0.5
_NOTHING_MERGED = Merged(round=0, closed_round=0, is_wanted=False)


class Batch(Struct):
    entries: list[Entry]
    signals: Signals | None
    # Only these entries belong to this partition, and give signs here.
    own: list[Entry]
    is_suspect: bool = False
    # The partition has reached this attempt time with the batch.
    reached_ms: int = 0
    # The batch's signs are merged in this round. It is None until they have been reported.
    round: int | None = None


class Lookout:
    """It adds its requests to `actions`."""

    def __init__(
        self,
        settings: Settings,
        rule: Widespread,
        partition: int,
        status: Status,
        actions: list[object],
    ) -> None:
        self._rule = rule
        self._partition = partition
        self._order_wait = settings.broker.order_wait
        self._status = status
        self._actions = actions
        self._sampler = Sampler(rule, settings.broker.partitions)
        self._announcer = Announcer(settings, status)
        self._unsampled: deque[Batch] = deque()
        self._sampled: deque[Batch] = deque()
        self._lookup: FindLastSuccesses | None = None
        self._look_up_at = -NEVER
        self._forget_lookups_at = -NEVER
        self._request: ReportSigns | Announce | None = None
        self._in_report: list[Batch] = []
        self._reported_at = -NEVER
        self._report_at = -NEVER
        self._merged = _NOTHING_MERGED
        self._is_main_down = False
        self._waiting_since = NEVER
        self._alert_since = NEVER
        self._adopted: list[Span] | None = []

    @property
    def is_wanted(self) -> bool:
        """Whether some batcher waits to hear that this one has caught up."""
        return self._merged.is_wanted and not self._is_main_down

    def wake_at(self, now: float) -> float:
        """A report that is overdue waits for the batcher's next read, which wakes it anyway."""
        look_up_at = self._look_up_at if self._unsampled and not self._lookup else NEVER
        report_at = NEVER if self._request or self._report_at <= now else self._report_at
        return min(look_up_at, report_at)

    def add(self, batch: Batch) -> None:
        self._unsampled.append(batch)

    def forget_entries(self) -> None:
        """Call this after an erasure."""
        self._sampler.forget_signs()
        self._announcer.forget_entries()

    def note_overview(self, own: Overview, _now: float) -> None:
        """Takes what the partition's Redis has, which another node may have made out of date."""
        is_open = own.widespread is not None
        if self._merged is not _NOTHING_MERGED and is_open != self._is_span_open:
            self._adopted = None

    def take_spans(self) -> list[Span] | None:
        """Returns the spans if the partition must adopt them, before the batches of `take`."""
        if self._merged.spans == self._adopted:
            return None
        self._adopted = self._merged.spans
        return self._adopted

    def take(self, now: float) -> Iterator[Batch]:
        self._sample(now)
        while self._sampled and not self._must_wait(self._sampled[0], now):
            self._waiting_since = NEVER
            yield self._sampled.popleft()
        if self._sampled and self._waiting_since == NEVER:
            self._waiting_since = now
            self._report_at = min(self._report_at, self._reported_at + _WANTED_INTERVAL)

    def report_if_due(self, now: float, *, is_behind: bool, is_fresh: bool) -> None:
        """Says "caught up" only if that is fresh from a read, or entries may have come since."""
        has_caught_up = not (is_behind or self._unsampled)
        if self._request or now < self._report_at or (has_caught_up and not is_fresh):
            return
        is_timed_out = self._sampled and now > self._waiting_since + self._order_wait
        self._in_report = [batch for batch in self._sampled if batch.round is None]
        report = Report(
            partition=self._partition,
            rule=self._rule,
            signs=self._sampler.take(),
            is_waiting=bool(self._sampled),
            reached_ms=None if has_caught_up else self._sampler.newest_ms,
            timed_out_ms=self._sampled[-1].reached_ms if is_timed_out else None,
        )
        self._start(ReportSigns(report))
        self._reported_at = now
        self._report_at = now + (_IDLE_INTERVAL if has_caught_up else _BUSY_INTERVAL)

    def receive(self, message: From, now: float) -> None:
        reply = message.reply
        if isinstance(reply, Failure) and not isinstance(reply.error, OutageError):
            raise reply.error
        if message.partition != MAIN:
            self._note_lookup(reply, now)
            return
        request = self._request
        self._request = None
        self._is_main_down = isinstance(reply, Failure)
        if isinstance(reply, Merged):
            self._note_merged(reply, now)
        elif isinstance(reply, Announced) and isinstance(request, Announce):
            if reply.is_raised:
                self._announcer.note_raised(request)
            self._report_at = now
        elif isinstance(request, ReportSigns):
            self._sampler.put_back(request.report.signs)

    @property
    def _is_span_open(self) -> bool:
        return any(span.ended_at is None for span in self._merged.spans[-1:])

    def _start(self, request: ReportSigns | Announce) -> None:
        self._request = request
        self._actions.append(At(MAIN, request))

    def _sample(self, now: float) -> None:
        if now >= self._forget_lookups_at and not self._unsampled:
            self._forget_lookups_at = now + _FORGET_LOOKUPS_INTERVAL
            self._sampler.forget_lookups()
        while self._unsampled and not self._lookup and now >= self._look_up_at:
            if unknown := self._sampler.to_look_up(self._unsampled[0].own):
                self._lookup = FindLastSuccesses(unknown)
                self._actions.append(At(self._partition, self._lookup))
                return
            batch = self._unsampled.popleft()
            # If the service has too few tenants for a widespread failure, none of theirs is one.
            batch.is_suspect = not self._sampler.add(batch.own) <= {*self._merged.only_sources}
            batch.reached_ms = self._sampler.newest_ms
            self._announcer.note_entries(batch.own)
            self._sampled.append(batch)
            self._report_at = min(self._report_at, self._reported_at + _BUSY_INTERVAL)

    def _note_lookup(self, reply: object, now: float) -> None:
        assert self._lookup
        if isinstance(reply, LastSuccesses):
            self._sampler.note_looked_up(self._lookup.destinations, reply.ms_by_destination)
        else:
            self._look_up_at = now + RETRY_INTERVAL
        self._lookup = None

    def _note_merged(self, merged: Merged, now: float) -> None:
        self._merged = merged
        for batch in self._in_report:
            batch.round = merged.round
        self._in_report = []
        if merged.is_wanted or self._sampled:
            self._report_at = min(self._report_at, self._reported_at + _WANTED_INTERVAL)
        for batcher in merged.late_batchers:
            partition, _, node = batcher.partition(" ")
            fields = {"late_partition": int(partition), "node": node, "seconds": self._order_wait}
            self._status.repeating("partition_passed_over", 1, **fields)
        self._alert_since = min(self._alert_since, now) if merged.alert else NEVER
        if merged.alert:
            held = (entry for batch in self._sampled for entry in batch.own)
            may_use_any = now >= self._alert_since + _ANNOUNCE_DELAY
            if request := self._announcer.request_for(merged.alert, held, may_use_any=may_use_any):
                self._start(request)

    def _must_wait(self, batch: Batch, now: float) -> bool:
        merged = self._merged
        # A batch waits for an alert too, so that the alert is there by the time that it is acked.
        has_alert = merged.has_alert_to_come or merged.alert is not None
        if not (batch.own and (batch.is_suspect or self._is_span_open or has_alert)):
            return False
        give_up_at = self._waiting_since + self._order_wait + SILENT_AFTER
        if self._is_main_down or not self._order_wait or now > give_up_at:
            return False
        is_merged = batch.round is not None and merged.closed_round >= batch.round
        is_reached = merged.horizon_ms is None or merged.horizon_ms >= batch.reached_ms
        return has_alert or not (is_merged and is_reached)
