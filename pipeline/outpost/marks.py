"""Keeps the ledger's disabled marks and Outpost's records alike, with those as the truth.

They may lie on other servers of a cluster, so no script can change them with the ledger. Instead a
mark counts as mirrored only once Outpost's record has it. A mark that is not is written, and one
that is, on a record that is enabled, means that the tenant has enabled it since. A record that
has a mark which logmq has taken back is enabled again.
"""

from collections.abc import Collection, Mapping

from pipeline.broker.connection import Broker
from pipeline.broker.ledger.adopt import Changes, Standing, adopt, read_standings
from pipeline.outpost.records import DestinationRecord, OutpostRecords

_WELL = Standing()


def reconcile(
    broker: Broker,
    outpost: OutpostRecords,
    names: Collection[str],
    standings: Mapping[str, Standing],
) -> dict[str, DestinationRecord]:
    """Returns the records. Read `standings` first, or a mirrored mark could be the newer."""
    records = outpost.read(list(names))
    changes = Changes()
    for name in names:
        _compare(outpost, name, standings.get(name, _WELL), records.get(name), changes)
    adopt(broker, changes)
    if written := changes.written:  # Another node may have taken one back meanwhile.
        records |= reconcile(broker, outpost, written, read_standings(broker, written))
    return records


def _compare(
    outpost: OutpostRecords,
    name: str,
    standing: Standing,
    record: DestinationRecord | None,
    changes: Changes,
) -> None:
    mark = standing.mark
    off_since = record and (record.disabled_at or record.deleted_at)
    if mark and mark != standing.mirrored:
        outpost.switch(name, mark, replacing=standing.withdrawn)
        changes.written[name] = mark
    elif mark and record and not off_since:
        changes.enabled[name] = mark
    elif not mark and str(off_since) in standing.withdrawn:
        outpost.switch(name, None, replacing=standing.withdrawn)
    elif off_since and mark in (None, standing.own) and str(off_since) != mark:
        changes.disabled[name] = str(off_since)
    if standing.mirrored and not mark:
        changes.cleared[name] = standing.mirrored
