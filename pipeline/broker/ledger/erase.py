"""Removes an erased tenant from the ledger. Every key is worked out, so it needs no SCAN."""

from collections.abc import Iterable, Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.ledger.adopt import read_standings
from pipeline.broker.ledger.destinations import destinations_glob
from pipeline.broker.script import Fields, Script
from pipeline.common.groups import in_groups
from pipeline.entry.parsing import SEPARATOR, destination_key, entry_key

_AT_ONCE = 500


class _Args(Fields):
    destinations: list[str] = []
    sinks: list[str] = []  # whose lines they may have
    exhausted_scopes: list[str] = []
    keys: list[str] = []  # of records


_ERASE = Script("ledger/erase.lua", _Args, Fields)


def erase_destinations(broker: Broker, tenant_id: str, sinks: Iterable[str]) -> dict[str, bool]:
    """Returns them, each with whether it had an open alert."""
    names = set[str]()
    match = destinations_glob(tenant_id)
    sink_names = list(sinks)
    with broker.commands() as client:
        for table in ("health", "disabled"):
            found = client.hscan_iter(f"{broker.prefix}{table}", match, count=1000)
            names |= {name.decode() for name, _ in found}
    alerted = {name for name, found in read_standings(broker, names).items() if found.has_alert}
    for group in in_groups(names, _AT_ONCE):
        _ERASE.run(broker, _Args(group, sink_names))
    return {name: name in alerted for name in names}


def erase_attempts(broker: Broker, tenant_id: str, rows: Sequence[tuple[str, str, str]]) -> None:
    """Each row has the ids of a destination, an event and an attempt."""
    scopes = [f"{destination_key(tenant_id, to)}{SEPARATOR}{event}" for to, event, _ in rows]
    keys = [entry_key(tenant_id, attempt_id) for _, _, attempt_id in rows]
    _ERASE.run(broker, _Args(exhausted_scopes=scopes, keys=keys))


def erase_records(broker: Broker, keys: list[str]) -> None:
    _ERASE.run(broker, _Args(keys=keys))
