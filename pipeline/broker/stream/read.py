"""Reads entries for their first pass: new ones, and this node's own pending ones."""

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.broker.stream.dead_letters import replay_of
from pipeline.broker.stream.fetch import MessageFields
from pipeline.entry.parsing import too_large
from pipeline.entry.times import message_ms
from pipeline.flow.work import Rejection


class _Args(Fields):
    count: int
    bytes: int
    room: int
    max_entry_bytes: int
    keeps_order: bool
    after: str | None = None


class _Reply(Fields):
    more: bool
    group_made: bool
    has_peers: bool
    last: str | None = None
    ids: list[str] = []  # one for each body
    first_taken: dict[str, str] = {}  # by id, of replays, in ms
    large: list[str] = []
    bodiless: list[str] = []
    trimmed: list[str] = []
    foreign: list[str] = []


_READ = Script("stream/read.lua", _Args, _Reply)


class Message(Struct, gc=False):
    id: str
    body: bytes
    taken_ms: int


class Page(Struct):
    messages: list[Message]
    rejections: list[Rejection]
    trimmed: list[str]  # pending, but someone removed them from the stream
    foreign: list[str]  # another group's replays
    more: bool
    group_made: bool


class StreamReader:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._after: str | None = "0"
        self.has_peers = False  # whether other nodes share the order of judging

    def rewind(self) -> None:
        """Reads this node's pending entries again, in stream order, before any new one."""
        self._after = "0"

    @property
    def is_rewound(self) -> bool:
        return self._after is not None

    def read(self, count: int, size: int, room: int) -> Page:
        """Stops once it has `size` bytes, and passes `room` by four entries at most."""
        limit = self._broker.settings.max_entry_bytes
        was_rewound = self.is_rewound
        args = _Args(
            count, min(size, room), room, limit, self._broker.settings.order_wait > 0, self._after
        )
        reply, bodies = _READ.run_for_bodies(self._broker, args)
        self.has_peers = reply.has_peers
        if was_rewound:
            self._after = reply.last if reply.more else None
        pairs = zip(reply.ids, bodies, strict=True)
        messages = [Message(id_, body, message_ms(id_)) for id_, body in pairs]
        for message in messages if reply.first_taken else ():
            if first := reply.first_taken.get(message.id):
                message.taken_ms = min(int(first), message.taken_ms)
        rejections = [Rejection(id_, too_large(limit)) for id_ in reply.large]
        rejections += [Rejection(id_, "the field body is missing") for id_ in reply.bodiless]
        more = reply.more or was_rewound
        return Page(messages, rejections, reply.trimmed, reply.foreign, more, reply.group_made)


def as_message(broker: Broker, message_id: str, fields: MessageFields) -> Message | None:
    """For a message that was fetched: as a read gives it, or None if that would be as no entry."""
    body = fields.get(b"body")
    replay = replay_of(fields)
    taken_ms = message_ms(message_id)
    if body is None or len(body) > broker.settings.max_entry_bytes:
        return None
    if replay and (replay.group != broker.settings.group or replay.sink):
        return None
    return Message(message_id, body, min((replay and replay.at) or taken_ms, taken_ms))
