"""What every process of a node is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pipeline.broker.address import Endpoint, Host
from pipeline.broker.caller import Caller, WriteCounts
from pipeline.broker.connection import Broker
from pipeline.erasure.scope import Erasure
from pipeline.flow.pace.rule import Pacer
from pipeline.flow.quarantine import Suspicion
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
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
    write_counts: WriteCounts | None = None  # Only the stages have these counts, which they share.
    # At boot, these are the erasures that the node missed while it was stopped.
    erasures: Sequence[Erasure] = ()
    primary: Endpoint = ""
    cluster_servers: Sequence[Host] = ()  # The supervisor learned of these servers at boot.
    # This is true if Redis may have replicas, and allows the commands that wait for them.
    awaits_replicas: bool = False
    # These warn of a Redis that may have replicas, but refuses those commands.
    replica_warnings: Sequence[str] = ()

    def broker(self, process: str = "") -> Broker:
        caller = Caller(process, self.write_counts)
        return connect(self.settings, self.name, self.cluster_servers, caller)


def connect(
    settings: Settings,
    node: str = "",
    known_servers: Sequence[Host] = (),
    caller: Caller | None = None,
) -> Broker:
    """Connects to the Redis in the settings, or else to the private one."""
    server = replace(settings.redis, url=StateDir(settings).redis_url)
    return Broker(server, settings.broker, node=node, known_servers=known_servers, caller=caller)


def process_name(role: str, index: int) -> str:
    return f"{role} {index}"
