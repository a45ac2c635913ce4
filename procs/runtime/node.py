"""What every process of a node is given."""

import mmap
from collections.abc import MutableSequence, Sequence
from dataclasses import dataclass, field
from typing import cast

from msgspec.structs import replace

from pipeline.broker.address import Endpoint, Host
from pipeline.broker.caller import Caller, WriteCounts
from pipeline.broker.connection import Broker
from pipeline.entry.partition import MAIN
from pipeline.erasure.scope import Erasure
from pipeline.flow.pace.rule import Pacer
from pipeline.flow.quarantine import Suspicion
from pipeline.flow.window import Sharers
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from procs.runtime.fair_lock import FairLock
from procs.runtime.state_dir import StateDir


@dataclass(frozen=True)
class Node:
    name: str
    settings: Settings
    plan: Plan
    state: StateDir
    store_identity: str
    # This is set after repeated crashes. See pipeline/flow/quarantine.py.
    suspicions: dict[str, Suspicion] | None = None
    # Each sink has one pacer, under its name.
    pacers: dict[str, Pacer] = field(default_factory=dict)
    # Only the stages have these counts, which they share. Each stream has its own.
    write_counts: dict[int, WriteCounts] = field(default_factory=dict)
    # These say which partitions are using the window. See `Sharers`.
    window_flags: MutableSequence[int] | None = None
    # If several batchers share a store that has one writer, they take turns by this lock.
    store_lock: FairLock | None = None
    # At boot, these are the erasures that the node missed while it was stopped.
    erasures: Sequence[Erasure] = ()
    primary: Endpoint = ""
    cluster_servers: Sequence[Host] = ()  # The supervisor learned of these servers at boot.
    # This is true if Redis may have replicas, and allows the commands that wait for them.
    awaits_replicas: bool = False
    # These warn of a Redis that may have replicas, but refuses those commands.
    replica_warnings: Sequence[str] = ()

    def broker(self, process: str = "", partition: int = MAIN) -> Broker:
        broker = connect(self.settings, self.name, self.cluster_servers)
        return broker.at(partition, Caller(process, self.write_counts.get(partition)))


def connect(
    settings: Settings,
    node: str = "",
    known_servers: Sequence[Host] = (),
) -> Broker:
    """Connects to the Redis in the settings, or else to the private one."""
    server = replace(settings.redis, url=StateDir(settings).redis_url)
    return Broker(server, settings.broker, node=node, known_servers=known_servers)


def process_name(role: str, index: int) -> str:
    return f"{role} {index}"


def make_write_counts(plan: Plan) -> dict[int, WriteCounts]:
    """Returns each stream's counts, for the stages that work on it."""
    return {
        partition: WriteCounts(
            [
                *(
                    process_name(role, plan.index_of(partition))
                    for role in ("batcher", "collector")
                ),
                *(process_name("shard", index) for index in plan.shards_of(partition)),
            ]
        )
        for partition in plan.streams
    }


def make_window_flags(plan: Plan) -> MutableSequence[int] | None:
    """At first every partition counts as busy, so that no one of them takes the whole window."""
    if len(plan.served) == 1:
        return None
    flags = mmap.mmap(-1, len(plan.served))
    flags.write(b"\1" * len(plan.served))
    return cast("MutableSequence[int]", flags)


def sharers_of(plan: Plan, flags: MutableSequence[int] | None, partition: int) -> Sharers | None:
    """The main stream's entries reach no sink, so it has a window of its own."""
    if flags is None or partition not in plan.served:
        return None
    return Sharers(flags, plan.served.index(partition))
