"""Takes the queue's messages, and gives each to the relay of its partition.

The source outlives restarts of the other stages, since closing its connection would make the
queue's broker count a failed delivery of every message that it holds.
"""

from msgspec import Struct

from pipeline.common.groups import group_by
from pipeline.entry.malformed import identify
from pipeline.entry.partition import MAIN, all_streams, partition_of_body
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.sources.interface import Arrivals, QueueDepth, Room
from pipeline.stages.core import At, Command, Core, From
from pipeline.stages.source.stream_relay import StreamRelay, Terms
from pipeline.telemetry.model import Heartbeat, SourceState


class QueueNews(Struct, kw_only=True):
    """The message that says what the queue's consumer has to report. See `Consumer`."""

    arrivals: Arrivals
    rejected: list[Held] = []
    outage: OutageError | None = None
    depth: QueueDepth | None = None
    can_reject: bool = False
    why_cannot_reject: str = ""
    max_hold_seconds: float = NEVER
    is_quiet: bool = True


class AckMessages(Struct):
    messages: list[Held]


class RejectMessages(Struct):
    messages: list[Held]


class Source(Core):
    def __init__(self, settings: Settings, plan: Plan) -> None:
        super().__init__()
        self._settings = settings.source
        # It holds a batch more than the window does, so that the next batch is always ready.
        self.capacity = Room(plan.window + settings.batch.size, plan.window_bytes)
        self._partition_count = plan.partition_count
        self._streams = {
            number: StreamRelay(self.status.part_for(number))
            for number in all_streams(plan.partition_count)
        }
        self._queue = QueueNews(arrivals=Arrivals())
        self._is_resumed = False
        self._empty_since = NEVER

    @property
    def room(self) -> Room:
        size = sum(stream.relay.bytes for stream in self._streams.values())
        return Room(self.capacity.count - self._held, self.capacity.bytes - size)

    def is_taking(self, now: float) -> bool:
        """Returns whether the consumer should take more messages, which may be any partition's."""
        is_wanted = self._is_resumed and now < self._drain_began
        return is_wanted and all(stream.can_take_more for stream in self._streams.values())

    def wake_at(self, now: float) -> float:
        return min(stream.wake_at() for stream in self._streams.values())

    def describe(self, heartbeat: Heartbeat) -> None:
        depth = self._queue.depth
        answers = [stream.answer for stream in self._streams.values()]
        heartbeat.source = SourceState(
            name=self._settings.name,
            backlog=depth.backlog if depth else 0,
            is_counted=bool(depth and depth.is_counted),
            why_uncounted=self._settings.why_uncounted,
            held=self._held,
            waiting_bytes=sum(answer.waiting_bytes for answer in answers),
            dead_bytes=sum(answer.dead_bytes for answer in answers),
            is_full=any(answer.is_full for answer in answers),
            is_taking=self.is_taking(heartbeat.at),
            is_empty=bool(depth and depth.at > self._empty_since),
        )

    @property
    def _held(self) -> int:
        return sum(stream.relay.count for stream in self._streams.values())

    def _receive(self, message: object, now: float) -> None:
        match message:
            case Command.PAUSE | Command.RESUME:
                self._is_resumed = message is Command.RESUME
            case QueueNews():
                self._note_queue(message, now)
            case From():
                self._note_reply(message.partition, message.reply, now)
            case _:
                self._note_reply(MAIN, message, now)

    def _step(self, now: float) -> None:
        without_room = sum(len(stream.relay.without_room) for stream in self._streams.values())
        # The consumer has yet to hear of the acks and rejections in `_actions`.
        is_quiet = self._queue.is_quiet and not self._actions
        is_drained = now >= self._drain_began and self._held <= without_room and is_quiet
        self.is_finished = is_drained or self._is_stopping
        terms = self._terms()
        for partition, stream in () if self.is_finished else self._streams.items():
            if request := stream.next_request(now, terms):
                self._actions.append(
                    At(partition, request) if self._partition_count > 1 else request
                )

    def _note_queue(self, news: QueueNews, now: float) -> None:
        self._queue = news
        self.status.set_outage("source", news.outage)
        self.status.warnings.pop("rejecting", None)
        if news.why_cannot_reject:
            self.status.warnings["rejecting"] = (
                "at source.max_waiting_bytes the source will pause, since it cannot reject: "
                f"{news.why_cannot_reject}"
            )
        if news.arrivals.is_fresh_start:
            for stream in self._streams.values():
                stream.start_afresh()
            # An ack that has yet to be sent names a message of the connection that has ended.
            self._actions.clear()
        if messages := news.arrivals.messages:
            self._add(messages, now)
            self.status.counts["source_received",] += len(messages)
        if rejected := news.rejected:
            self.status.counts["source_rejected",] += len(rejected)
            fields = {"setting": "source.max_waiting_bytes"} | identify(rejected[0].body)
            self.status.repeating("entries_rejected", len(rejected), **fields)
        # Messages may be on their way when the queue counts none, so a later count must agree.
        is_empty = news.depth and not (news.depth.backlog or news.depth.held or self._held)
        self._empty_since = min(self._empty_since, now) if is_empty else NEVER

    def _add(self, messages: list[Held], now: float) -> None:
        count = self._partition_count
        by_partition = group_by(messages, lambda message: partition_of_body(message.body, count))
        for partition, own in by_partition.items():
            self._streams[partition].relay.add(own, now)

    def _terms(self) -> Terms:
        return Terms(
            max_waiting_bytes=self._settings.max_waiting_bytes,
            waiting_bytes=sum(stream.answer.waiting_bytes for stream in self._streams.values()),
            can_reject=self._queue.can_reject and self._settings.when_full != "block",
            max_hold_seconds=self._queue.max_hold_seconds,
            may_ack_early=self._is_resumed,
        )

    def _note_reply(self, partition: int, reply: object, now: float) -> None:
        acks, rejects = self._streams[partition].receive(reply, now, self._terms())
        if rejects:
            self._actions.append(RejectMessages(rejects))
        if acks:
            self._actions.append(AckMessages(acks))
            self.status.counts["source_acked",] += len(acks)
