"""The dead-letter stream. Groups share it, and each sees only its own dead letters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec
from msgspec import Struct

from pipeline.alerts.verdict import WIDESPREAD_TOPICS
from pipeline.broker.connection import Broker
from pipeline.broker.replication import ReplicatedRequest, Replication, await_replicas
from pipeline.broker.script import Done, Fields, Script
from pipeline.broker.stream.fetch import MessageFields
from pipeline.broker.transfer.requests import send_to_partitions
from pipeline.common.groups import in_groups
from pipeline.entry import malformed
from pipeline.entry.credentials import strip
from pipeline.entry.parsing import ids_of
from pipeline.entry.partition import MAIN, partition_of_body, partition_of_key
from pipeline.errors import OutageError
from pipeline.events.envelope import topic_of_id

_GAVE_UP = re.compile(r"(?:^|; )sink (.+?) (?:failed \d+ tr|is no longer in the settings)")
# A page is small, since a body may be megabytes.
_PAGE = 50


class DeadLetter(Struct):
    id: str
    reason: str
    body: bytes
    # This is the key of the entry's record, or empty if the entry was never judged.
    key: str
    sinks_given_up: list[str]
    # These three are set if the body is not an entry, but one event from that sink's disk buffer.
    sink: str | None = None
    event_id: str | None = None
    subject: str = ""

    def ids(self) -> dict[str, str]:
        if not self.sink:
            return malformed.identify(self.body)
        return ids_of(self.subject) or malformed.identify_event(self.body)

    def partition(self, count: int) -> int:
        return partition_for(self.body, self.event_id, self.subject, count)

    @property
    def has_known_tenant(self) -> bool:
        if self.sink:
            return "tenant_id" in self.ids()
        return malformed.owner_of(self.body) is not None

    def is_of_tenant(self, tenant_id: str) -> bool:
        if not self.sink:
            return malformed.is_of_tenant(self.body, tenant_id)
        return self.ids().get("tenant_id") == tenant_id


class OffStream(Fields):
    """Describes a dead letter that was never on the stream: a bad line, or a buffered event."""

    reason: str
    sink: str | None = None
    event: str | None = None
    subject: str = ""


class Replay(Struct, omit_defaults=True):
    """A message's field `replay`. With a `sink`, the message's body is one event for that sink."""

    group: str
    sink: str | None = None
    event: str | None = None
    subject: str = ""
    # This is when the broker first took the entry, in ms.
    at: int | None = None
    # The entry was moved here after its size was checked, and may have grown by a few bytes.
    is_checked: bool = False


def partition_for(body: bytes, event_id: str | None, subject: str, count: int) -> int:
    """Returns the partition of an entry, or of the event with that id and subject."""
    if not event_id:
        return partition_of_body(body, count)
    is_shared = not subject or topic_of_id(event_id) in WIDESPREAD_TOPICS
    return MAIN if is_shared else partition_of_key(subject, count)


def replay_of(fields: MessageFields) -> Replay | None:
    """Returns None if the message has no such field that logmq wrote."""
    try:
        return msgspec.json.decode(fields.get(b"replay", b""), type=Replay)
    except ValueError:
        return None


class _Add(Fields):
    dead_letters: Sequence[OffStream]
    can_wait: bool


class _Added(Fields):
    added: bool


class _Remove(Fields):
    ids: list[str]
    partitions: list[int]
    replay: bool
    dedup_ms: int


class _Removed(Fields):
    removed: int


_ADD = Script("broker.stream.add_dead_letters", _Add, _Added, "adds", once=True)
_REMOVE = Script("broker.stream.remove_dead_letters", _Remove, _Removed)


def add_bad_lines(broker: Broker, reasons: Sequence[str], lines: Sequence[bytes]) -> None:
    args = _Add(dead_letters=[OffStream(reason) for reason in reasons], can_wait=False)
    _ADD.run(broker, args, [strip(line) for line in lines])


class DeadLetterEvents(ReplicatedRequest):
    """Dead-letters buffered events, and waits for the replicas, as the buffer will forget them."""

    dead_letters: list[OffStream]
    bodies: list[bytes]

    def run(self, replication: Replication) -> Done:
        args = _Add(dead_letters=self.dead_letters, can_wait=True)
        if not _ADD.run(replication.broker, args, self.bodies).added:
            raise OutageError("there is no room within source.max_waiting_bytes; see `logmq dlq`")
        replication.confirm(needs_one=False)
        return Done()


def body_to_keep(fields: MessageFields) -> bytes:
    """Returns what a dead letter keeps of a message: its body, or else its fields as JSON."""
    replay = replay_of(fields)
    if b"body" in fields:
        is_event = replay and replay.sink
        return fields[b"body"] if is_event else strip(fields[b"body"])
    parts = [part for name, value in fields.items() for part in (name, strip(value))]
    return msgspec.json.encode([part.decode(errors="backslashreplace") for part in parts])


def is_id(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,19}-[0-9]{1,19}", text) is not None


def find(broker: Broker, id_: str) -> DeadLetter | None:
    return next(_find_each(broker, [id_]), None)


def scan(broker: Broker) -> Iterator[DeadLetter]:
    """Yields the dead letters that are there now, oldest first, and none that come meanwhile."""
    with broker.commands() as client:
        newest = client.xrevrange(broker.dead_stream, count=1)
    if newest:
        yield from _between(broker, "-", newest[0][0].decode())


def newest_first(broker: Broker, last: str = "+", first: str = "-") -> Iterator[DeadLetter]:
    """Yields the dead letters between two ids. A "(" before an id leaves that one out."""
    return _between(broker, last, first, is_reversed=True)


def remove(broker: Broker, ids: Iterable[str], *, replay: bool) -> int:
    """Replays or purges dead letters. Returns how many of them were still there."""
    count = 0
    settings = broker.settings
    replication = Replication(broker)
    for page in in_groups(ids, _PAGE):
        args = _Remove(ids=[], partitions=[], replay=replay, dedup_ms=settings.dedup_ms)
        bodies = []
        for dead_letter in _find_each(broker, page):
            args.ids.append(dead_letter.id)
            args.partitions.append(dead_letter.partition(settings.partitions))
            bodies += [_body_to_replay(dead_letter)] if replay else []
        count += _REMOVE.run(broker, args, bodies).removed
        await_replicas(broker, replication)
    send_to_partitions(broker)
    return count


def _body_to_replay(dead_letter: DeadLetter) -> bytes:
    """A dead letter of an earlier release may hold credentials, which must not be written again."""
    return dead_letter.body if dead_letter.sink else strip(dead_letter.body)


def _find_each(broker: Broker, ids: Iterable[str]) -> Iterator[DeadLetter]:
    with broker.commands() as client, client.pipeline(transaction=False) as pipe:
        for id_ in filter(is_id, ids):
            pipe.xrange(broker.dead_stream, id_, id_)
        found = pipe.execute()
    return _of_own_group(broker, chain.from_iterable(found))


def _between(
    broker: Broker, first: str, last: str, *, is_reversed: bool = False
) -> Iterator[DeadLetter]:
    while True:
        with broker.commands() as client:
            read = client.xrevrange if is_reversed else client.xrange
            rows = read(broker.dead_stream, first, last, count=_PAGE)
        yield from _of_own_group(broker, rows)
        if len(rows) < _PAGE:
            return
        first = f"({rows[-1][0].decode()}"


def _of_own_group(
    broker: Broker, rows: Iterable[tuple[bytes, MessageFields]]
) -> Iterator[DeadLetter]:
    for id_, fields in rows:
        replay = replay_of(fields)
        if replay and replay.group == broker.settings.group:
            yield _decode(id_.decode(), fields, replay)


def _decode(id_: str, fields: MessageFields, replay: Replay) -> DeadLetter:
    reason = fields[b"reason"].decode()
    # A dead letter of the first release names the sinks only in its reason.
    listed = fields.get(b"sinks")
    sinks = msgspec.json.decode(listed, type=list[str]) if listed else _GAVE_UP.findall(reason)
    return DeadLetter(
        id=id_,
        reason=reason,
        body=fields[b"body"],
        key=fields[b"key"].decode(),
        sinks_given_up=sorted(sinks),
        sink=replay.sink,
        event_id=replay.event,
        subject=replay.subject,
    )
