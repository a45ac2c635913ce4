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
    suspicions: dict[str, Suspicion] | None = None  # set after repeated crashes
    pacers: dict[str, Pacer] = field(default_factory=dict)  # by sink
    write_counts: WriteCounts | None = None  # Only the stages have them, and share them.
    erasures: Sequence[Erasure] = ()  # at boot: those that it missed while it was stopped
    primary: Endpoint = ""
    cluster_servers: Sequence[Host] = ()  # as learned at boot
    awaits_replicas: bool = False  # It does wherever Redis may have some, and will say.
    replica_warnings: Sequence[str] = ()  # for a Redis that will not

    def broker(self, process: str = "") -> Broker:
        caller = Caller(process, self.write_counts)
        return connect(self.settings, self.name, self.cluster_servers, caller)


def connect(
    settings: Settings, node: str = "", known: Sequence[Host] = (), caller: Caller | None = None
) -> Broker:
    """To the Redis in the settings, or else to the private one."""
    server = replace(settings.redis, url=StateDir(settings).redis_url)
    return Broker(server, settings.broker, node, known, caller)


def process_name(role: str, index: int) -> str:
    return f"{role} {index}"
