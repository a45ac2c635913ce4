"""Chooses the batcher's next request to Redis, and holds what it reads in the window."""

from pipeline.broker.nodes.lease import Leave, Renewal, Takeover
from pipeline.broker.parking.retries import RequeueRetries, TakenRetries, TakeRetries
from pipeline.broker.script import Request
from pipeline.broker.stream.read import FIRST_PENDING, Message, Page, ReadStream
from pipeline.entry.partition import MAIN
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.window import Window
from pipeline.flow.work import Ack, DeliveryTag, Retry
from pipeline.settings.schema import Settings
from pipeline.stages.batcher.membership import Membership
from pipeline.stages.batcher.retries import Retries
from pipeline.stages.core import Failure
from pipeline.stages.frames import ToBatcher, ToCollector
from pipeline.stages.outages import RedisOutage
from pipeline.stages.status import Status

# A blocking read cannot be bounded in bytes, so the stream is polled. The pause is a sixteenth of
# the time since the last entry came, within these bounds.
_MIN_POLL = 0.005
_MAX_POLL = 0.1
# There may be hundreds of partitions, so an idle one is polled less often.
_MAX_POLL_OF_PARTITION = 0.5
# A destination's gathered alerts join one digest only if they are taken together, so a small
# `batch.size` must not split them.
_MIN_DIGEST_PAGE = 1000


class Reader:
    """It makes one request at a time. The lease comes first, then each sink's retries, and then the
    stream, and round again."""

    def __init__(
        self,
        settings: Settings,
        window: Window,
        membership: Membership,
        status: Status,
        retries: Retries,
        partition: int,
    ) -> None:
        self._max_poll = _MAX_POLL if partition == MAIN else _MAX_POLL_OF_PARTITION
        self._settings = settings
        self._window = window
        self._membership = membership
        self._status = status
        self._retries = retries
        self._outage = RedisOutage(status)
        self._request: Request | None = None
        self._served_sinks: set[str] = set()
        # A slow Redis can use up the time between two renewals, so a round is due after each.
        self._is_round_due = False
        # While this is set, the node reads its own pending messages again, and no new ones.
        self._pending_after: str | None = FIRST_PENDING
        self._must_requeue = True
        self._has_left = False
        self._read_at = -NEVER
        self._last_arrival = NEVER
        self.has_peers = False
        # The latest read got to the end of the stream.
        self.is_at_end = False

    @property
    def is_waiting(self) -> bool:
        return self._request is not None

    @property
    def is_in_outage(self) -> bool:
        return self._outage.is_on

    def wake_at(self, *, is_reading: bool) -> float:
        if self.is_waiting:
            return NEVER
        due_at = self._membership.due_at
        if is_reading and not self._window.exhausted:
            due_at = min(due_at, self._read_at, self._retries.due_at())
        return max(due_at, self._outage.retry_at)

    def is_read_due(self, now: float) -> bool:
        can_read = not (self.is_waiting or self._window.exhausted)
        return can_read and now >= max(self._read_at, self._outage.retry_at)

    def next_request(self, now: float, *, is_reading: bool) -> Request | None:
        if self.is_waiting or now < self._outage.retry_at:
            return None
        self._request = self._choose(now, is_reading)
        if self._request is None:
            self._outage.end()
        return self._request

    def keep_polling(self, now: float) -> None:
        self._read_at = min(self._read_at, now + _MAX_POLL / 2)

    def leave(self) -> Request | None:
        """Returns the request to give up the lease, the first time that it is called."""
        if not self._has_left:
            self._has_left = True
            self._request = self._membership.leave()
        return self._request

    def apply_credit(self, credit: ToBatcher, now: float) -> None:
        self._window.release(credit.tags)
        self._retries.apply_credit(credit, now)

    def receive(
        self, reply: object, now: float, report: ToCollector
    ) -> tuple[list[Message], list[Retry]]:
        """Returns what was read and needs a shard. What only needs settling goes in `report`."""
        request = self._request
        assert request, "a reply came without a request"
        self._request = None
        if isinstance(reply, Failure):
            self._note_failure(reply, now)
            return [], []
        self._outage.note_success(request)
        match reply:
            case Page():
                # A read ends a round, so all else that was due has worked too.
                self._outage.end()
                return self._hold_page(reply, now, report), []
            case TakenRetries():
                return [], self._hold_retries(reply, now, report)
            case Renewal():
                self._is_round_due = True
                self._find_unheld(reply, now)
            case Takeover():
                self._note_trimmed(reply.trimmed_ids)
                if any(reply.entries_by_node.values()):
                    self._read_pending_again(now)
        if isinstance(request, RequeueRetries):
            self._must_requeue = False
        self._membership.note_reply(request, reply, now)
        return [], []

    def _choose(self, now: float, is_reading: bool) -> Request | None:
        membership = self._membership
        is_lease_due = now >= membership.due_at
        if membership.has_chores or (is_lease_due and not self._is_round_due):
            return membership.next_request()
        request = self._continue_round(now, is_reading)
        self._is_round_due &= request is not None
        return membership.next_request() if request is None and is_lease_due else request

    def _continue_round(self, now: float, is_reading: bool) -> Request | None:
        if self._must_requeue:
            return RequeueRetries(held=self._retries.held())
        if not is_reading or self._window.exhausted:
            return None
        count, size = self._window.room()
        due_sinks = self._retries.due_sinks(now)
        unserved = [sink for sink in due_sinks if sink not in self._served_sinks]
        if not unserved:
            self._served_sinks.clear()
            self._is_round_due = False
            if now >= self._read_at:
                return self._read_stream(count, size)
        return self._take_retries((unserved or due_sinks)[0], count, size) if due_sinks else None

    def _take_retries(self, sink: str, count: int, size: int) -> TakeRetries:
        self._served_sinks.add(sink)
        page = self._settings.batch.size
        if self._retries.has_digests(sink):
            page = max(page, _MIN_DIGEST_PAGE)
        return self._retries.take(sink, min(count, page), size)

    def _read_stream(self, count: int, size: int) -> ReadStream:
        return ReadStream(
            count=min(count, self._settings.batch.size),
            bytes=min(self._settings.batch.bytes, size),
            # A read is made in steps that are sure to fit, which a part would make needlessly
            # small.
            window_bytes=size + self._window.others_bytes,
            max_entry_bytes=self._settings.broker.max_entry_bytes,
            keeps_order=self._settings.broker.order_wait > 0,
            after=self._pending_after,
        )

    def _note_failure(self, failure: Failure, now: float) -> None:
        if isinstance(failure.request, Leave) and isinstance(failure.error, OutageError):
            return  # The lease will expire by itself.
        if self._membership.tolerates(failure):
            return
        self._outage.note_failure(failure, now)
        self._membership.note_outage()
        self._is_round_due = False
        self._served_sinks.clear()
        # A lost reply may have given this node messages or retries that it never saw.
        self._read_pending_again(now)
        self._must_requeue = True

    def _find_unheld(self, renewal: Renewal, now: float) -> None:
        """Compares what Redis says that this node has with what it holds."""
        retry_count = len(self._retries.held())
        has_unheld_messages = renewal.pending > len(self._window.held) - retry_count
        if has_unheld_messages and self._pending_after is None:
            self._read_pending_again(now)
        self._must_requeue |= renewal.retries > retry_count

    def _read_pending_again(self, now: float) -> None:
        self._pending_after = FIRST_PENDING
        self._read_at = now

    def _hold_page(self, page: Page, now: float, report: ToCollector) -> list[Message]:
        if page.made_group:
            self._status.info("group_created", group=self._settings.broker.group)
        self.has_peers = page.has_peers
        has_more = page.has_more or self._pending_after is not None
        if self._pending_after is not None:
            self._pending_after = page.last_id if page.has_more else None
            page = self._without_held(page)

        sizes = {DeliveryTag(message.id): len(message.body) for message in page.messages}
        rejected_ids = [rejection.message_id for rejection in page.rejections]
        other_ids = [*rejected_ids, *page.trimmed_ids, *page.foreign_ids]
        sizes |= dict.fromkeys(map(DeliveryTag, other_ids), 0)
        self._window.hold(sizes)
        report.rejections += page.rejections
        report.acks += [Ack(DeliveryTag(id_)) for id_ in (*page.foreign_ids, *page.trimmed_ids)]
        self._note_trimmed(page.trimmed_ids)

        # A new batcher polls fast at first, since the source and the intake's senders start next.
        if sizes or self._last_arrival == NEVER:
            self._last_arrival = now
        if other_ids:  # The core counts the others, once it knows that they are this partition's.
            self._status.counts["entries_read",] += len(other_ids)
        self._membership.note_read(len(sizes))
        self.is_at_end = not has_more
        pause = min(max((now - self._last_arrival) / 16, _MIN_POLL), self._max_poll)
        self._read_at = now if has_more else now + pause
        return page.messages

    def _without_held(self, page: Page) -> Page:
        def is_new(message_id: str) -> bool:
            return DeliveryTag(message_id) not in self._window.held

        return Page(
            messages=[message for message in page.messages if is_new(message.id)],
            rejections=[found for found in page.rejections if is_new(found.message_id)],
            trimmed_ids=list(filter(is_new, page.trimmed_ids)),
            foreign_ids=list(filter(is_new, page.foreign_ids)),
        )

    def _hold_retries(self, taken: TakenRetries, now: float, report: ToCollector) -> list[Retry]:
        sizes = dict.fromkeys(taken.trimmed, 0) | {r.tag: len(r.body) for r in taken.retries}
        self._window.hold(sizes)
        report.acks += [Ack(tag, tag.key) for tag in taken.trimmed]
        self._note_trimmed([tag.message_id for tag in taken.trimmed])
        return self._retries.note_taken(taken, sizes, now, report)

    def _note_trimmed(self, message_ids: list[str]) -> None:
        for message_id in message_ids:
            self._status.counts["entries_trimmed",] += 1
            self._status.repeating("entry_trimmed", message_id=message_id)
