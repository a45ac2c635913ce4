"""The batcher's side of the broker: what to read next, within the window, under the lease."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pipeline.broker.stream.parked import ParkedEntries, put_back_all_but
from pipeline.broker.stream.read import Message, Page, StreamReader
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.circuit import Circuit
from pipeline.flow.parked import RetryWindow
from pipeline.flow.window import Window
from pipeline.flow.work import ERASED, Ack, DeliveryTag, Outcome, Result, Retry
from procs.runtime.child import RETRY_INTERVAL, Child
from procs.runtime.frames import ToBatcher, ToCollector
from procs.stages.batcher.membership import Membership

# A blocking read cannot be bounded in bytes, so the stream is polled: often while entries come,
# and seldom once they have stopped.
_BUSY_POLL = 0.005
_IDLE_POLL = 0.1


class Reader:
    def __init__(self, child: Child, window: Window) -> None:
        self._child = child
        self._window = window
        self._plan = child.node.plan
        self._batch = child.node.settings.batch
        self._broker = child.broker()
        self._stream = StreamReader(self._broker)
        self.membership = Membership(child, self._broker)
        self._thread = ThreadPoolExecutor(1)
        self._retry_windows: dict[str, RetryWindow[DeliveryTag]] = {}
        self._put_back_due = True
        self._read_at = -NEVER
        self._rest_until = -NEVER
        self._last_arrival = time.monotonic()  # The source and the intake's senders start next.

    @property
    def has_peers(self) -> bool:
        return self._stream.has_peers

    def wake_at(self, *, reading: bool) -> float:
        times = [self.membership.due_at]
        if reading and not self._window.exhausted:
            times += [self._read_at, *(self._retries_of(s).read_at() for s in self._sinks())]
        return max(min(times), self._rest_until)

    def credit(self, credit: ToBatcher, now: float) -> None:
        self._window.release(credit.tags)
        for sink, retries in self._retry_windows.items():
            if retries.held:
                retries.release(credit.tags, now)
            if sink in credit.parked:
                retries.note_parked(credit.parked[sink], now)
            if sink in credit.unsent:
                retries.note_unsent(now)
            # A dropping sink's retries are read even while it fails, to be dropped.
            if sink in credit.circuits and self._plan.sinks[sink].settings.when_full != "drop":
                retries.circuit.learn(credit.circuits[sink])

    def poll(
        self,
        now: float,
        report: ToCollector,
        meanwhile: Callable[[], None] | None,
        *,
        reading: bool,
    ) -> tuple[list[Message], list[Retry]]:
        """Returns what it read, now held in the window. What needs no stage goes in `report`.

        If it reads the stream, `meanwhile` runs while it does.
        """
        messages: list[Message] = []
        retries: list[Retry] = []
        if now < self.wake_at(reading=reading):
            return messages, retries
        try:
            if now >= self.membership.due_at:
                self._renew(now)
            for sink in self._sinks() if reading else ():
                retries += self._take(sink, report, now)
            if reading and now >= self._read_at and not self._window.exhausted:
                messages = self._hold(self._read(meanwhile), report, now)
        except OutageError as error:
            self._child.set_outage("redis", error)
            # A lost reply may have handed this node entries that it never saw.
            self._stream.rewind()
            self._put_back_due = True
            self.membership.note_outage()
            self._rest_until = now + RETRY_INTERVAL
        else:
            self._child.set_outage("redis", None)
        return messages, retries

    def leave(self) -> None:
        with contextlib.suppress(OutageError):  # Then the lease runs out by itself.
            self.membership.leave()

    def _sinks(self) -> list[str]:
        return [*self._plan.sinks, *self.membership.orphans]

    def _retries_of(self, sink: str) -> RetryWindow[DeliveryTag]:
        if sink not in self._retry_windows:
            plan = self._plan
            lines = plan.sinks[sink].triggers.items if sink in plan.sinks else 1
            self._retry_windows[sink] = RetryWindow(plan.share, plan.share_bytes, lines, Circuit())
        return self._retry_windows[sink]

    def _renew(self, now: float) -> None:
        renewal = self.membership.renew(now)
        takeover = self.membership.take_over(now)
        self._note_trimmed(takeover.trimmed)
        # Whatever Redis says this node has, beyond what it holds, is read again.
        retries = [tag for window in self._retry_windows.values() for tag in window.held]
        unheld = renewal.pending > len(self._window.held) - len(retries)
        if any(takeover.entries.values()) or (unheld and not self._stream.is_rewound):
            self._stream.rewind()
            self._read_at = now
        if self._put_back_due or renewal.taken > len(retries):
            put_back_all_but(self._broker, retries)
            self._put_back_due = False

    def _take(self, sink: str, report: ToCollector, now: float) -> list[Retry]:
        if self._window.exhausted or now < self._retries_of(sink).read_at():
            return []
        count, size = self._window.room()
        orphaned = sink not in self._plan.sinks
        queue = ParkedEntries(self._broker, sink, ignore_backoff=orphaned)
        taken = self._retries_of(sink).read(queue, now, (min(count, self._batch.size), size))
        self._window.hold(taken.sizes)
        self._ack_trimmed([tag for tag, retry in taken.items.items() if not retry], report)
        retries = [retry for retry in taken.items.values() if retry]
        if erasures := self.membership.erasures:
            erased = {retry.tag: retry for retry in retries if erasures.covers_retry(retry)}
            report.outcomes += [(ERASED, [retry.whole_ref()]) for retry in erased.values()]
            retries = [retry for retry in retries if retry.tag not in erased]
        if taken.items and not retries:
            self._retries_of(sink).note_void()
        if orphaned and retries:
            result = Result(Outcome.UNDELIVERABLE, f"sink {sink} is no longer in the settings")
            report.outcomes.append((result, [retry.whole_ref() for retry in retries]))
            return []
        return retries

    def _read(self, meanwhile: Callable[[], None] | None) -> Page:
        count, size = self._window.room()
        read = partial(self._stream.read, min(count, self._batch.size), self._batch.bytes, size)
        if not meanwhile:
            return read()
        reading = self._thread.submit(read)
        meanwhile()
        return reading.result()

    def _hold(self, page: Page, report: ToCollector, now: float) -> list[Message]:
        if page.group_made:
            self._child.log.info("group_created", group=self._broker.settings.group)
        sizes = {DeliveryTag(message.id): len(message.body) for message in page.messages}
        others = (*(r.message_id for r in page.rejections), *page.trimmed, *page.foreign)
        sizes |= dict.fromkeys(map(DeliveryTag, others), 0)
        # A rewound read also returns what the node still holds.
        held = {tag.message_id for tag in sizes.keys() & self._window.held.keys()}
        for message_id in held:
            del sizes[DeliveryTag(message_id)]
        self._window.hold(sizes)
        report.rejections += [r for r in page.rejections if r.message_id not in held]
        report.finished += [Ack(DeliveryTag(id_)) for id_ in page.foreign if id_ not in held]
        self._ack_trimmed([DeliveryTag(id_) for id_ in page.trimmed if id_ not in held], report)

        if sizes:
            self._child.counts["entries_read",] += len(sizes)
            self._last_arrival = now
        pause = min(max((now - self._last_arrival) / 16, _BUSY_POLL), _IDLE_POLL)
        self._read_at = now if page.more else now + pause
        return [m for m in page.messages if m.id not in held] if held else page.messages

    def _ack_trimmed(self, tags: list[DeliveryTag], report: ToCollector) -> None:
        report.finished += [Ack(tag, tag.key) for tag in tags]
        self._note_trimmed([tag.message_id for tag in tags])

    def _note_trimmed(self, message_ids: list[str]) -> None:
        for message_id in message_ids:
            self._child.counts["entries_trimmed",] += 1
            self._child.repeats.warning("entry_trimmed", message_id=message_id)
