"""The batcher's side of the broker: what to read next, within the window, under the lease."""

import contextlib

from pipeline.broker.stream.read import Message, Reader
from pipeline.errors import UnavailableError
from pipeline.events.routing import whole_ref
from pipeline.flow import NEVER
from pipeline.flow.circuit import Circuit
from pipeline.flow.parked import RetryWindow, Wanted
from pipeline.flow.window import Window
from pipeline.flow.work import Outcome, Result, Retry, message_id_of
from pipeline.telemetry.model import Depth
from procs.runtime.child import RETRY_INTERVAL, Child
from procs.runtime.frames import ToBatcher, ToCollector
from procs.stages.batcher.membership import Membership

# A blocking read cannot be bounded in bytes, so the stream is polled: often while entries come,
# and seldom once they have stopped.
_BUSY_POLL, _IDLE_POLL = 0.005, 0.1


class Reading:
    def __init__(self, child: Child, window: Window) -> None:
        self._child, self._window = child, window
        self._plan, self._batch = child.node.plan, child.node.settings.batch
        broker = child.node.broker()
        self._reader, self._membership = Reader(broker), Membership(child, broker)
        self._retry_windows = {
            name: self._new_retry_window(sink.triggers.items)
            for name, sink in self._plan.sinks.items()
        }
        self._put_back_due = True
        self._read_at = self._rest_until = self._last_arrival = -NEVER

    @property
    def depth(self) -> Depth | None:
        return self._membership.depth

    def broker_time(self, now: float) -> float | None:
        return self._membership.broker_time(now)

    def wake_at(self, *, reading: bool) -> float:
        times = [self._membership.due_at]
        if reading and not self._window.exhausted:
            times += [
                self._read_at,
                *(retries_out.read_at() for _, retries_out in self._open_retry_windows()),
            ]
        return max(min(times), self._rest_until)

    def credit(self, credit: ToBatcher, now: float) -> None:
        self._window.release(credit.tickets)
        for name, retries_out in self._retry_windows.items():
            if retries_out.held:
                retries_out.release(credit.tickets, now)
            if name in credit.parked:
                retries_out.parked(credit.parked[name], now)
            if name in credit.unsent:
                retries_out.unsent(now)
            # A dropping sink's retries are read even while it fails, to be dropped.
            if name in credit.circuits and self._plan.sinks[name].settings.when_full != "drop":
                retries_out.circuit.learn(credit.circuits[name])

    def poll(
        self, now: float, report: ToCollector, *, reading: bool
    ) -> tuple[list[Message], list[Retry]]:
        """Returns what it read, now held in the window. What needs no stage goes in `report`."""
        messages: list[Message] = []
        retries: list[Retry] = []
        if now < max(self._rest_until, self.wake_at(reading=reading)):
            return messages, retries
        try:
            if now >= self._membership.due_at:
                self._renew(now)
            if reading:
                for name, retries_out in self._open_retry_windows():
                    retries += self._take(name, retries_out, report, now)
            if reading and now >= self._read_at and not self._window.exhausted:
                messages = self._read(report, now)
        except UnavailableError as error:
            self._child.set_outage("redis", error)
            # A lost reply may have handed this node entries that it never saw.
            self._reader.rewind()
            self._put_back_due = True
            self._membership.lost_touch()
            self._rest_until = now + RETRY_INTERVAL
        else:
            self._child.set_outage("redis", None)
        return messages, retries

    def leave(self) -> None:
        with contextlib.suppress(UnavailableError):  # Then the lease runs out by itself.
            self._membership.leave()

    def _new_retry_window(self, batch_lines: int) -> RetryWindow:
        return RetryWindow(self._plan.share, self._plan.share_bytes, batch_lines, Circuit())

    def _open_retry_windows(self) -> list[tuple[str, RetryWindow]]:
        for name in self._membership.orphans:
            if name not in self._retry_windows:
                self._retry_windows[name] = self._new_retry_window(1)
        return [
            (name, self._retry_windows[name])
            for name in (*self._plan.sinks, *self._membership.orphans)
        ]

    def _renew(self, now: float) -> None:
        renewal = self._membership.renew(now)
        # Whatever Redis says this node has, beyond what it holds, is read again.
        retries = [
            ticket for retries_out in self._retry_windows.values() for ticket in retries_out.held
        ]
        strays = renewal.pending > len(self._window.held) - len(retries)
        if any(renewal.taken_over.values()) or (strays and not self._reader.is_rewound):
            self._reader.rewind()
            self._read_at = now
        if self._put_back_due or renewal.taken > len(retries):
            self._reader.put_back_all_but(retries)
            self._put_back_due = False

    def _take(
        self, sink: str, retries_out: RetryWindow, report: ToCollector, now: float
    ) -> list[Retry]:
        if self._window.exhausted or (wanted := retries_out.wanted(now)) is None:
            return []
        count, size = self._window.room()
        wanted = Wanted(
            min(wanted.count, count, self._batch.size), min(wanted.bytes, size), wanted.probe
        )
        orphaned = sink not in self._plan.sinks
        taken = self._reader.take(sink, wanted, ignore_backoff=orphaned)
        sizes = {retry.ticket: len(retry.body) for retry in taken.retries}
        sizes |= {ticket: 0 for ticket, _ in taken.trimmed}
        self._window.hold(sizes)
        retries_out.took(sizes, taken.next_due_in, now)
        self._ack_trimmed(taken.trimmed, report)
        if not orphaned:
            return taken.retries
        if taken.retries:
            result = Result(Outcome.UNDELIVERABLE, f"sink {sink} is no longer in the settings")
            report.outcomes.append((result, [whole_ref(retry) for retry in taken.retries]))
        return []

    def _read(self, report: ToCollector, now: float) -> list[Message]:
        count, size = self._window.room()
        page = self._reader.read(min(count, self._batch.size), self._batch.bytes, size)
        if page.group_made:
            self._child.log.info("group_created", group=self._child.node.settings.broker.group)
        held = self._window.held
        messages = [message for message in page.messages if message.id not in held]
        rejections = [r for r in page.rejections if r.message_id not in held]
        trimmed = [(id_, "") for id_ in page.trimmed if id_ not in held]
        foreign = [(id_, "") for id_ in page.foreign if id_ not in held]

        sizes = {message.id: len(message.body) for message in messages}
        sizes |= {rejection.message_id: 0 for rejection in rejections}
        sizes |= {id_: 0 for id_, _ in trimmed + foreign}
        self._window.hold(sizes)
        report.rejections += rejections
        report.finished += foreign
        self._ack_trimmed(trimmed, report)

        if sizes:
            self._child.counts["entries_read",] += len(sizes)
            self._last_arrival = now
        pause = min(max((now - self._last_arrival) / 8, _BUSY_POLL), _IDLE_POLL)
        self._read_at = now if page.more else now + pause
        return messages

    def _ack_trimmed(self, trimmed: list[tuple[str, str]], report: ToCollector) -> None:
        report.finished += trimmed
        for ticket, _ in trimmed:
            self._child.counts["entries_trimmed",] += 1
            self._child.repeats.warning("entry_trimmed", message_id=message_id_of(ticket))
