"""Deletes a tenant's data from Redis. It works out each key's name, so it needs no SCAN."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pipeline.broker.connection import Broker
from pipeline.broker.health import history
from pipeline.broker.health.destinations import destinations_glob, scan_hash
from pipeline.broker.health.imports import read_states
from pipeline.broker.health.silences import Silences
from pipeline.broker.overview import get_overview
from pipeline.broker.script import Done, Fields, Script
from pipeline.broker.stream import dead_letters
from pipeline.broker.stream.fetch import MessageFields, scan_stream
from pipeline.broker.survey import whole_overview
from pipeline.broker.transfer.requests import transfer_all
from pipeline.common.groups import group_by, in_groups
from pipeline.entry import malformed
from pipeline.entry.parsing import SEPARATOR, destination_key, entry_key, ids_of, split_ids
from pipeline.entry.partition import MAIN, partition_of
from pipeline.store.interface import DeletedRow

_PAGE = 500


class _EraseMessages(Fields):
    ids: list[str]
    keys: list[str]


class ErasedMessages(Fields):
    erased: int = 0
    # So many stay on the stream, since another group has yet to finish them.
    shared: int = 0


class _EraseHealth(Fields):
    destinations: list[str] = []
    sinks: list[str] = []
    exhausted_scopes: list[str] = []
    record_keys: list[str] = []
    # By position, this has the event id of each row of the history.
    history: dict[str, str] = {}


class ErasedDeadLetters(NamedTuple):
    erased: int
    unreadable: int
    of_other_groups: int


class ErasedDestinations(NamedTuple):
    erased: int
    with_open_alert: int


_ERASE_MESSAGES = Script("erasure.erase_messages", _EraseMessages, ErasedMessages)
_ERASE_HEALTH = Script("erasure.erase_health", _EraseHealth, Done)


class TenantData:
    def __init__(self, broker: Broker, tenant_id: str) -> None:
        self._broker = broker
        self._tenant_id = tenant_id

    def erase_messages(self, partition: int, last_id: str) -> Iterator[ErasedMessages]:
        """Deletes one stream's unread and pending messages, and yields after each page."""
        stream = self._broker.at(partition)
        for page in scan_stream(stream, last_id):
            args = _EraseMessages(ids=[], keys=[])
            for id_, fields in page.items():
                if (key := self._record_key(id_, fields)) is not None:
                    args.ids.append(id_)
                    args.keys.append(key)
            yield _ERASE_MESSAGES.run(stream, args) if args.ids else ErasedMessages()

    def erase_dead_letters(self) -> ErasedDeadLetters:
        count = self._broker.settings.partitions
        ids = []
        keys_by_partition = defaultdict(list)
        unreadable = 0
        of_other_groups = get_overview(self._broker).dead
        for dead_letter in dead_letters.scan(self._broker):
            of_other_groups -= 1
            if dead_letter.is_of_tenant(self._tenant_id):
                ids.append(dead_letter.id)
                if dead_letter.key:
                    keys_by_partition[dead_letter.partition(count)].append(dead_letter.key)
            elif not dead_letter.has_known_tenant:
                unreadable += 1
        erased = dead_letters.remove(self._broker, ids, replay=False)
        for partition, keys in keys_by_partition.items():
            for page in in_groups(keys, _PAGE):
                _ERASE_HEALTH.run(self._broker.at(partition), _EraseHealth(record_keys=page))
        return ErasedDeadLetters(erased, unreadable, max(0, of_other_groups))

    def erase_destinations(self, own_sinks: Iterable[str]) -> ErasedDestinations:
        overview = whole_overview(self._broker)
        sinks = {*own_sinks, *overview.parked}.union(*(n.sinks for n in overview.nodes.values()))
        match = destinations_glob(self._tenant_id)
        count = 0
        with_open_alert = 0
        for broker in self._broker.partitions():
            names = {*scan_hash(broker, "health", match), *scan_hash(broker, "disabled", match)}
            count += len(names)
            with_open_alert += sum(s.has_open_alert for s in read_states(broker, names).values())
            for group in in_groups(names, _PAGE):
                _ERASE_HEALTH.run(broker, _EraseHealth(destinations=group, sinks=list(sinks)))
                if broker.partition != MAIN:  # The signs are the main stream's.
                    _ERASE_HEALTH.run(self._broker, _EraseHealth(destinations=group))
        transfer_all(self._broker.streams())
        self._erase_unlogged_changes()
        return ErasedDestinations(count, with_open_alert)

    def erase_alerts(self) -> int:
        """Erases the tenant's history, and returns how many of its rows were alerts."""
        rows = history.search(self._broker, history.Filter(self._tenant_id))
        # A widespread failure has an empty tenant and destination, and belongs to no tenant.
        own = {row.position: row.event for row in rows if row.subject != 2 * SEPARATOR}
        for positions in in_groups(own, _PAGE):
            _ERASE_HEALTH.run(self._broker, _EraseHealth(history={p: own[p] for p in positions}))
        return sum(map(bool, own.values()))

    def erase_silences(self) -> int:
        """Returns how many of them were active."""
        silences = Silences(self._broker)
        active = sum(silence.tenant_id == self._tenant_id for silence in silences.active())
        silences.delete(lambda silence: silence.tenant_id == self._tenant_id)
        return active

    def erase_attempts(self, rows: Sequence[DeletedRow]) -> None:
        """Deletes the keys that only the store's rows can name."""
        tenant_id = self._tenant_id
        count = self._broker.settings.partitions
        by_partition = group_by(rows, lambda r: partition_of(tenant_id, r.destination_id, count))
        for partition, own in by_partition.items():
            args = _EraseHealth()
            for row in own:
                destination = destination_key(tenant_id, row.destination_id)
                args.exhausted_scopes.append(f"{destination}{SEPARATOR}{row.event_id}")
                args.record_keys.append(entry_key(tenant_id, row.attempt_id))
            _ERASE_HEALTH.run(self._broker.at(partition), args)

    def _erase_unlogged_changes(self) -> None:
        key = f"{self._broker.prefix}switches"
        with self._broker.commands() as client:
            for id_, fields in client.xrange(key):
                if split_ids(fields[b"subject"].decode())[0] == self._tenant_id:
                    client.xdel(key, id_)

    def _record_key(self, message_id: str, fields: MessageFields) -> str | None:
        """Returns None for another tenant's message, and "" for one that can have no record."""
        body = fields.get(b"body", b"")
        replay = dead_letters.replay_of(fields)
        if replay and replay.sink:
            ids = ids_of(replay.subject) or malformed.identify_event(body)
            return f"e{message_id}" if ids.get("tenant_id") == self._tenant_id else None
        if not malformed.is_of_tenant(body, self._tenant_id):
            return None
        attempt_id = malformed.identify(body).get("attempt_id")
        return entry_key(self._tenant_id, attempt_id) if attempt_id else ""
