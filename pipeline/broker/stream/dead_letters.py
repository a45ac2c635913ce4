"""The dead-letter stream. Groups share it, and each sees only its own letters."""

import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.replication import Replication
from pipeline.broker.script import Fields, Script
from pipeline.broker.stream.fetch import MessageFields
from pipeline.common.groups import in_groups
from pipeline.entry import malformed
from pipeline.entry.credentials import strip
from pipeline.entry.parsing import ids_of

_GAVE_UP = re.compile(r"(?:^|; )sink (.+?) (?:failed \d+ tr|is no longer in the settings)")
_PAGE = 50  # A body may be megabytes.


class Letter(Struct):
    id: str
    reason: str
    body: bytes
    key: str  # of the entry's record, if it was judged
    sink: str | None  # set if the body is one event, owed to this sink
    event_id: str | None
    sinks: list[str]  # those that gave up
    subject: str = ""  # of that event, if known

    def ids(self) -> dict[str, str]:
        if not self.sink:
            return malformed.identify(self.body)
        return ids_of(self.subject) or malformed.identify_event(self.body)

    @property
    def has_owner(self) -> bool:
        """Whether it is known whose it is."""
        if self.sink:
            return "tenant_id" in self.ids()
        return malformed.owner_of(self.body) is not None

    def is_of_tenant(self, tenant_id: str) -> bool:
        if not self.sink:
            return malformed.is_of_tenant(self.body, tenant_id)
        return self.ids().get("tenant_id") == tenant_id


class OffStream(Fields):
    """A letter for a body that is not on the stream: a bad intake line, or a buffered event."""

    reason: str
    sink: str | None = None
    event: str | None = None
    subject: str = ""


class Replay(Struct, omit_defaults=True):
    """A message's field `replay`. With a sink, its body is one event for that sink."""

    group: str
    sink: str | None = None
    event: str | None = None
    subject: str = ""
    at: int | None = None  # when the broker first took the entry, in ms


def replay_of(fields: MessageFields) -> Replay | None:
    """None if something other than logmq wrote the message."""
    try:
        return msgspec.json.decode(fields.get(b"replay", b""), type=Replay)
    except ValueError:
        return None


class _AddArgs(Fields):
    letters: Sequence[OffStream]  # one for each body
    can_wait: bool


class _AddReply(Fields):
    added: bool


class _RemoveArgs(Fields):
    ids: list[str]
    replay: bool
    dedup_ms: int


class _RemoveReply(Fields):
    removed: int


_ADD = Script("stream/add_letters.lua", _AddArgs, _AddReply, "adds", once=True)
_REMOVE = Script("stream/remove_letters.lua", _RemoveArgs, _RemoveReply)


def add(
    broker: Broker, letters: Sequence[OffStream], bodies: Sequence[bytes], *, can_wait: bool = False
) -> bool:
    """Returns False if they are past a source's bound, and `can_wait` where they are."""
    pairs = zip(letters, bodies, strict=True)
    safe = [body if letter.sink else strip(body) for letter, body in pairs]
    return _ADD.run(broker, _AddArgs(letters, can_wait), safe).added


def body_to_keep(fields: MessageFields) -> bytes:
    """What a dead letter has of a message: its body, or else its fields as a JSON array."""
    if (replay := replay_of(fields)) and replay.sink and b"body" in fields:
        return fields[b"body"]  # It is an event.
    if b"body" in fields:
        return strip(fields[b"body"])
    parts = [part for name, value in fields.items() for part in (name, strip(value))]
    return msgspec.json.encode([part.decode(errors="backslashreplace") for part in parts])


def find(broker: Broker, letter_id: str) -> Letter | None:
    if not re.fullmatch(r"\d{1,19}-\d{1,19}", letter_id, re.ASCII):
        return None
    return next(_between(broker, letter_id, letter_id), None)


def scan(broker: Broker) -> Iterator[Letter]:
    """The letters that are there now, oldest first. Ones that come meanwhile are left out."""
    with broker.commands() as client:
        newest = client.xrevrange(broker.dead_stream, count=1)
    if newest:
        yield from _between(broker, "-", newest[0][0].decode())


def remove(broker: Broker, ids: Iterable[str], *, replay: bool) -> int:
    """Replays or purges. Returns how many of the letters were still there."""
    count = 0
    replication = Replication(broker)
    for page in in_groups(ids, _PAGE):
        # An old letter may hold credentials, which a replay must not write again.
        bodies = [_body_to_replay(broker, id_) for id_ in page] if replay else []
        args = _RemoveArgs(page, replay, broker.settings.dedup_ms)
        count += _REMOVE.run(broker, args, bodies).removed
        replication.confirm()
    return count


def _body_to_replay(broker: Broker, letter_id: str) -> bytes:
    letter = find(broker, letter_id)
    return b"" if letter is None else letter.body if letter.sink else strip(letter.body)


def _between(broker: Broker, first: str, last: str) -> Iterator[Letter]:
    while True:
        with broker.commands() as client:
            rows = client.xrange(broker.dead_stream, first, last, count=_PAGE)
        for letter_id, fields in rows:
            if (replay := replay_of(fields)) and replay.group == broker.settings.group:
                reason = fields[b"reason"].decode()
                key = fields[b"key"].decode()
                body = fields[b"body"]
                sinks = _sinks(fields.get(b"sinks"), reason)
                yield Letter(
                    letter_id.decode(),
                    reason,
                    body,
                    key,
                    replay.sink,
                    replay.event,
                    sinks,
                    replay.subject,
                )
        if len(rows) < _PAGE:
            return
        first = f"({rows[-1][0].decode()}"


def _sinks(field: bytes | None, reason: str) -> list[str]:
    """A letter without the field names them only in its reason."""
    return sorted(msgspec.json.decode(field, type=list[str]) if field else _GAVE_UP.findall(reason))
