"""Finds what a stream holds for other partitions, and sends it there. Each step can be repeated."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pipeline.broker.connection import Broker
from pipeline.broker.health.destinations import as_literal_glob, scan_hash
from pipeline.broker.script import Done, Fields, Script
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.dead_letters import Replay, body_to_keep, partition_for, replay_of
from pipeline.broker.stream.fetch import MessageFields, scan_stream
from pipeline.broker.transfer.requests import transfer_all
from pipeline.common.groups import in_groups
from pipeline.entry.malformed import identify, key_of
from pipeline.entry.parsing import destination_key
from pipeline.entry.partition import all_streams, partition_of_key
from pipeline.entry.times import message_ms

_PAGE = 500
# A destination that has any state has a field in one of these hashes.
_HASHES = ("health", "disabled", "disabled_by", "mirrored", "incidents")


class _Message(Fields):
    id: str
    target: int
    # This counts from 1 among the bodies. Without it, the message is only acked.
    body_number: int | None = None
    replay: Replay | None = None
    key: str | None = None
    destination: str | None = None


class _Move(Fields):
    token: str | None = None
    messages: list[_Message] = []
    # No batcher will read the stream again, and every message of the page is listed.
    is_former: bool = False
    # Each of these three has the target by key, name or scope.
    records: dict[str, int] = {}
    destinations: dict[str, int] = {}
    windows: dict[str, int] = {}


_MOVE = Script("broker.layout.move", _Move, Done)


def scan_keys(broker: Broker, start: str = "") -> Iterator[list[str]]:
    """Yields, in pages that may be empty, the stream's keys that have this after the prefix."""
    match = f"{as_literal_glob(broker.prefix + start)}*"
    cursor = None
    while cursor != 0:
        with broker.commands() as client:
            cursor, keys = client.scan(cursor or 0, match, count=5000)
        yield [key.decode() for key in keys]


class Mover:
    """Moves what `source` holds to the partitions of its settings. It yields after each step."""

    def __init__(self, source: Broker, token: str | None = None) -> None:
        self._source = source
        self._count = source.settings.partitions
        self._token = token

    def move_destinations(self) -> Iterator[None]:
        names = {name: None for table in _HASHES for name in scan_hash(self._source, table)}
        for page in in_groups(names, _PAGE):
            self._move(_Move(self._token, destinations=self._targets_of(page)))
            yield None
        start = f"{self._source.prefix}exhausted:"
        for keys in scan_keys(self._source, "exhausted:"):
            scopes = (key.removeprefix(start) for key in keys)
            self._move(_Move(self._token, windows=self._targets_of(scopes)))
            yield None

    def move_messages(self, first: str = "-") -> Iterator[None]:
        """Unread ones move too, or later entries sent straight to a partition would pass them."""
        source = self._source
        is_former = source.partition not in all_streams(self._count)
        with source.commands() as client:
            newest = client.xrevrange(source.stream, count=1)
        for page in scan_stream(source, newest[0][0].decode() if newest else "0", first):
            args = _Move(self._token, messages=[], is_former=is_former)
            bodies: list[bytes] = []
            for id_, fields in page.items():
                self._add_message(id_, fields, args.messages, bodies)
            self._move(args, bodies)
            yield None

    def move_records(self, keys_and_targets: dict[str, int]) -> Iterator[None]:
        for page in in_groups(keys_and_targets.items(), _PAGE):
            self._move(_Move(self._token, records=dict(page)))
            yield None

    def _add_message(
        self, id_: str, fields: MessageFields, messages: list[_Message], bodies: list[bytes]
    ) -> None:
        group = self._source.settings.group
        replay = replay_of(fields) or Replay(group)
        body = fields.get(b"body", b"")
        target = partition_for(body, replay.event, replay.subject, self._count)
        if target == self._source.partition:
            return
        if replay.group != group:
            messages.append(_Message(id_, target))
            return
        ids = identify(body)
        bodies.append(body_to_keep(fields))
        messages.append(
            _Message(
                id=id_,
                target=target,
                body_number=len(bodies),
                replay=replace(replay, at=replay.at or message_ms(id_)),
                # Only a change takes records along, since then no node is using them.
                key=(self._token and not replay.sink and key_of(body)) or "",
                destination=destination_key(
                    ids.get("tenant_id", ""), ids.get("destination_id", "")
                ),
            )
        )

    def _targets_of(self, names: Iterable[str]) -> dict[str, int]:
        targets = {name: partition_of_key(name, self._count) for name in names}
        return {name: n for name, n in targets.items() if n != self._source.partition}

    def _move(self, args: _Move, bodies: list[bytes] | None = None) -> None:
        if args.messages or args.records or args.destinations or args.windows:
            _MOVE.run(self._source, args, bodies or ())
            # A page goes at once, so that a full Redis never has to hold much twice.
            transfer_all([self._source])


def move_dead_letters_records(broker: Broker, old_count: int, token: str) -> Iterator[None]:
    for page in in_groups(dead_letters.scan(broker), 10 * _PAGE):
        by_source: dict[int, dict[str, int]] = {}
        for letter in page:
            old = letter.partition(old_count)
            new = letter.partition(broker.settings.partitions)
            if letter.key and old != new:
                by_source.setdefault(old, {})[letter.key] = new
        for source, targets in by_source.items():
            yield from Mover(broker.at(source), token).move_records(targets)
        yield None
