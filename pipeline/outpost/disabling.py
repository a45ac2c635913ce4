"""Keeps `disabled_at` alike in logmq's state and in Outpost's records, which are the truth.

On a cluster the two may be on different servers, so no script can change both. Instead logmq notes
a time as mirrored only once Outpost's record has it. That tells the cases apart:

| logmq has          | Outpost has       | so                                     |
|--------------------|-------------------|----------------------------------------|
| a time, unmirrored | anything          | the time is written to Outpost's       |
| a time, mirrored   | none              | the tenant has enabled it since        |
| none               | logmq's old time  | logmq has undone it, and so Outpost's  |
| none               | another time      | the tenant has disabled it             |
"""

from collections.abc import Collection, Mapping

from pipeline.broker.connection import Broker
from pipeline.broker.health.imports import Changes, State, import_changes, read_states
from pipeline.outpost.records import DestinationRecord, OutpostRecords

_HEALTHY = State()


def reconcile(
    broker: Broker,
    outpost: OutpostRecords,
    destinations: Collection[str],
    states: Mapping[str, State],
) -> dict[str, DestinationRecord]:
    """Returns Outpost's records.

    The states must be read before those, or a disabling in between would look like an enabling.
    """
    records = outpost.read(list(destinations))
    changes = Changes()
    for name in destinations:
        _compare(outpost, name, states.get(name, _HEALTHY), records.get(name), changes)
    import_changes(broker, changes)
    if mirrored := changes.mirrored:  # Another node may have undone one of these meanwhile.
        records |= reconcile(broker, outpost, mirrored, read_states(broker, mirrored))
    return records


def _compare(
    outpost: OutpostRecords,
    name: str,
    state: State,
    record: DestinationRecord | None,
    changes: Changes,
) -> None:
    own = state.disabled_at
    outposts = record and (record.disabled_at or record.deleted_at)
    if own and own != state.mirrored_at:
        outpost.set_disabled(name, own, replacing=state.outdated_times)
        changes.mirrored[name] = own
    elif own and record and not outposts:
        changes.enabled[name] = own
    elif not own and str(outposts) in state.outdated_times:
        outpost.set_disabled(name, None, replacing=state.outdated_times)
    elif outposts and own in (None, state.auto_disabled_at) and str(outposts) != own:
        changes.disabled[name] = str(outposts)
    if state.mirrored_at and not own:
        changes.unmirrored[name] = state.mirrored_at
