"""Says how each partition is doing, and names those that need a person."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from pipeline.broker.address import Endpoint
from pipeline.broker.overview import Overview
from pipeline.common.text import duration
from pipeline.errors import OutageError

_BEHIND_AFTER = 3.0
# A partition is hot if it has this many times the others' mean load, which is not next to none.
_HOT_FACTOR = 3
_MIN_HOT_LOAD = 1000
_MAX_NAMED = 8


class PartitionStatus(Struct, kw_only=True):
    """A row of `partitions` in `status --json`. The counts are null if its server is down."""

    partition: int
    # These are any of "down", "unserved", "behind" and "hot".
    problems: list[str] = []
    backlog: int | None = None
    pending: int | None = None
    # The oldest unread entry has waited for so many seconds.
    lag: float | None = None
    # This is its part, from 0 to 1, of the entries that are unread or were read in the last minute.
    share: float | None = None
    nodes: list[str] = []
    server: str | None = None


def describe_partitions(
    overviews: Mapping[int, Overview | OutageError],
    servers: Mapping[int, Endpoint | OutageError],
    *,
    is_running: bool,
) -> list[PartitionStatus]:
    """While no node runs at all, no partition counts as unserved."""
    loads = {n: _load_of(found) for n, found in overviews.items() if isinstance(found, Overview)}
    total = sum(loads.values())
    rows = []
    for number, found in overviews.items():
        server = _address_of(servers[number])
        if isinstance(found, OutageError):
            rows.append(PartitionStatus(partition=number, problems=["down"], server=server))
            continue
        nodes = sorted(found.live_nodes())
        others_mean = (total - loads[number]) / max(1, len(loads) - 1)
        problems = {
            "unserved": is_running and not nodes,
            "behind": nodes and found.oldest_unread_age > _BEHIND_AFTER,
            "hot": len(loads) > 1
            and loads[number] >= max(_MIN_HOT_LOAD, _HOT_FACTOR * others_mean),
        }
        rows.append(
            PartitionStatus(
                partition=number,
                problems=[name for name, is_so in problems.items() if is_so],
                backlog=found.backlog,
                pending=found.pending,
                lag=found.oldest_unread_age,
                share=round(loads[number] / max(1, total), 3),
                nodes=nodes,
                server=server,
            )
        )
    return rows


def partition_warnings(rows: list[PartitionStatus]) -> Iterator[str]:
    """Yields one warning for each kind of problem, the worst first."""
    down, unserved, behind, hot = (
        [row for row in rows if problem in row.problems]
        for problem in ("down", "unserved", "behind", "hot")
    )
    if down:
        servers = ", ".join(sorted({row.server for row in down if row.server}))
        where = f"Redis at {servers}" if servers else "the servers of Redis"
        yield f"{_subject(down)} down, and left out of the counts; see {where}"
    if unserved:
        yield (
            f"{_subject(unserved)} unserved, with {_unread(unserved)}; start a node for that, or "
            "add it to a node's broker.serve"
        )
    if behind:
        lag = duration(max(row.lag or 0 for row in behind))
        nodes = ", ".join(sorted({node for row in behind for node in row.nodes})[:_MAX_NAMED])
        yield f"{_subject(behind)} behind by up to {lag}, with {_unread(behind)}, on node {nodes}"
    if hot:
        share = sum(row.share or 0 for row in hot)
        yield (
            f"{_subject(hot)} hot, with {share:.0%} of the entries; a destination cannot be split, "
            "so look for the most attempts in `logmq stats --by destination --since 10m --limit 0`"
        )


def group_warnings(main: Overview, partitions: Iterable[Overview | OutageError]) -> list[str]:
    """Names each other consumer group of the main stream that some partition lacks."""
    reached = [found for found in partitions if isinstance(found, Overview)]
    return [
        f"the group {group} reads the main stream but not every partition, so it misses what "
        "`publish`, the intake and sources write"
        for group in main.other_groups
        if any(group not in partition.other_groups for partition in reached)
    ]


def former_warnings(former: dict[int, Overview | OutageError]) -> Iterator[str]:
    if down := [number for number, found in former.items() if isinstance(found, OutageError)]:
        yield f"the former {_named(down)} down, and left out of the counts: {former[down[0]]}"
    backlogs = {n: found.backlog for n, found in former.items() if isinstance(found, Overview)}
    if in_use := [number for number, backlog in backlogs.items() if backlog]:
        yield (
            f"the former {_named(in_use)} still in use, with {sum(backlogs.values()):,} unread "
            "for a node to move; give the senders the new number of partitions"
        )


def _address_of(server: Endpoint | OutageError) -> str | None:
    if isinstance(server, OutageError):
        return None
    return server if isinstance(server, str) else f"{server[0]}:{server[1]}"


def _load_of(overview: Overview) -> int:
    return overview.backlog + sum(node.recent for node in overview.live_nodes().values())


def _unread(rows: list[PartitionStatus]) -> str:
    return f"{sum(row.backlog or 0 for row in rows):,} unread"


def _subject(rows: list[PartitionStatus]) -> str:
    return _named([row.partition for row in rows])


def _named(partitions: list[int]) -> str:
    numbers = ", ".join(map(str, partitions[:_MAX_NAMED]))
    if len(partitions) == 1:
        return f"partition {numbers} is"
    more = f" and {len(partitions) - _MAX_NAMED:,} more" if len(partitions) > _MAX_NAMED else ""
    return f"partitions {numbers}{more} are"
