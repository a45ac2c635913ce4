"""The batcher's side of the broker: what to read next, within the window, under the lease."""

import contextlib

from pipeline.broker.reader import Message, Reader
from pipeline.errors import UnavailableError
from pipeline.events.routing import whole_label
from pipeline.flow import NEVER
from pipeline.flow.circuit import Circuit
from pipeline.flow.lane import Ask, Lane
from pipeline.flow.window import Window
from pipeline.flow.work import Credit, Fate, Report, Result, Retry, message_id_of
from pipeline.telemetry.model import Depth
from procs.runtime.child import RETRY_INTERVAL, Child
from procs.stages.batcher.membership import Membership

# A blocking read cannot be bounded in bytes, so the stream is polled: often while entries come,
# and seldom once they have stopped.
_BUSY_POLL, _IDLE_POLL = 0.005, 0.1


class Feed:
    def __init__(self, child: Child, window: Window) -> None:
        self._child, self._window = child, window
        self._plan, self._batch = child.node.plan, child.node.settings.batch
        broker = child.node.broker()
        self._reader, self._membership = Reader(broker), Membership(child, broker)
        self._lanes = {
            name: self._new_lane(sink.triggers.items) for name, sink in self._plan.sinks.items()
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
            times += [self._read_at, *(lane.ask_at() for _, lane in self._open_lanes())]
        return max(min(times), self._rest_until)

    def credit(self, credit: Credit, now: float) -> None:
        self._window.release(credit.tickets)
        for name, lane in self._lanes.items():
            if lane.held:
                lane.release(credit.tickets, now)
            if name in credit.parked:
                lane.parked(credit.parked[name], now)
            if name in credit.bounced:
                lane.bounced(now)
            # A dropping sink's retries are read even while it fails, to be dropped.
            if name in credit.circuits and self._plan.sinks[name].settings.when_full != "drop":
                lane.circuit.learn(credit.circuits[name])

    def poll(
        self, now: float, report: Report, *, reading: bool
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
                for name, lane in self._open_lanes():
                    retries += self._take(name, lane, report, now)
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

    def _new_lane(self, batch_lines: int) -> Lane:
        return Lane(self._plan.share, self._plan.share_bytes, batch_lines, Circuit())

    def _open_lanes(self) -> list[tuple[str, Lane]]:
        for name in self._membership.orphans:
            if name not in self._lanes:
                self._lanes[name] = self._new_lane(1)
        return [
            (name, self._lanes[name]) for name in (*self._plan.sinks, *self._membership.orphans)
        ]

    def _renew(self, now: float) -> None:
        renewal = self._membership.renew(now)
        # Whatever Redis says this node has, beyond what it holds, is read again.
        retries = [ticket for lane in self._lanes.values() for ticket in lane.held]
        strays = renewal.pending > len(self._window.held) - len(retries)
        if any(renewal.taken_over.values()) or (strays and not self._reader.is_rewound):
            self._reader.rewind()
            self._read_at = now
        if self._put_back_due or renewal.taken > len(retries):
            self._reader.put_back_all_but(retries)
            self._put_back_due = False

    def _take(self, sink: str, lane: Lane, report: Report, now: float) -> list[Retry]:
        if self._window.exhausted or (ask := lane.ask(now)) is None:
            return []
        count, size = self._window.room()
        ask = Ask(min(ask.count, count, self._batch.size), min(ask.bytes, size), ask.probe)
        orphaned = sink not in self._plan.sinks
        taken = self._reader.take(sink, ask, ignore_backoff=orphaned)
        sizes = {retry.ticket: len(retry.body) for retry in taken.retries}
        sizes |= {ticket: 0 for ticket, _ in taken.trimmed}
        self._window.hold(sizes)
        lane.took(sizes, taken.next_due_in, now)
        self._ack_trimmed(taken.trimmed, report)
        if not orphaned:
            return taken.retries
        if taken.retries:
            result = Result(Fate.UNDELIVERABLE, f"sink {sink} is no longer in the settings")
            report.outcomes.append((result, [whole_label(retry) for retry in taken.retries]))
        return []

    def _read(self, report: Report, now: float) -> list[Message]:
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

    def _ack_trimmed(self, trimmed: list[tuple[str, str]], report: Report) -> None:
        report.finished += trimmed
        for ticket, _ in trimmed:
            self._child.counts["entries_trimmed",] += 1
            self._child.repeats.warning("entry_trimmed", message_id=message_id_of(ticket))
