"""Reads messages from the stream: new ones, or this node's own pending ones."""

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Request, Script
from pipeline.broker.stream.dead_letters import replay_of
from pipeline.broker.stream.fetch import MessageFields
from pipeline.entry.parsing import too_large
from pipeline.entry.times import message_ms
from pipeline.flow.work import Rejection

FIRST_PENDING = "0"


class Message(Struct, gc=False):
    id: str
    body: bytes
    # This is when the broker first took the entry, which a replay does not change.
    taken_ms: int


class Page(Struct):
    messages: list[Message] = []
    rejections: list[Rejection] = []
    # These are pending, but someone has deleted them from the stream.
    trimmed_ids: list[str] = []
    # These are replays for another group.
    foreign_ids: list[str] = []
    last_id: str | None = None
    has_more: bool = False
    has_peers: bool = False
    made_group: bool = False


class ReadStream(Request):
    """Reads `count` messages, or stops soon after `bytes`.

    It passes `window_bytes` by four messages at most. With `after`, it reads the node's pending
    messages that come after that id, and no new ones.
    """

    count: int
    bytes: int
    window_bytes: int
    max_entry_bytes: int
    keeps_order: bool
    after: str | None = None

    def run(self, broker: Broker) -> Page:
        reply, bodies = _READ.run_for_bodies(broker, self)
        pairs = zip(reply.ids, bodies, strict=True)
        messages = [Message(id_, body, message_ms(id_)) for id_, body in pairs]
        for message in messages if reply.first_taken_ms else ():
            if first_ms := reply.first_taken_ms.get(message.id):
                message.taken_ms = min(int(first_ms), message.taken_ms)
        rejections = [Rejection(id_, too_large(self.max_entry_bytes)) for id_ in reply.large_ids]
        rejections += [Rejection(id_, "the field body is missing") for id_ in reply.bodiless_ids]
        return Page(
            messages=messages,
            rejections=rejections,
            trimmed_ids=reply.trimmed_ids,
            foreign_ids=reply.foreign_ids,
            last_id=reply.last_id,
            has_more=reply.has_more,
            has_peers=reply.has_peers,
            made_group=reply.made_group,
        )


class _Reply(Fields):
    has_more: bool
    has_peers: bool
    made_group: bool
    last_id: str | None = None
    ids: list[str] = []
    first_taken_ms: dict[str, str] = {}
    large_ids: list[str] = []
    bodiless_ids: list[str] = []
    trimmed_ids: list[str] = []
    foreign_ids: list[str] = []


_READ = Script("broker.stream.read", ReadStream, _Reply)


def as_message(broker: Broker, message_id: str, fields: MessageFields) -> Message | None:
    """Returns a fetched message as a read would, or None if a read would not take it as one."""
    body = fields.get(b"body")
    replay = replay_of(fields)
    taken_ms = message_ms(message_id)
    is_checked = replay and replay.is_checked
    if body is None or (len(body) > broker.settings.max_entry_bytes and not is_checked):
        return None
    if replay and (replay.group != broker.settings.group or replay.sink):
        return None
    return Message(message_id, body, min((replay and replay.at) or taken_ms, taken_ms))
