"""What every process of a node is given."""

from dataclasses import dataclass

from pipeline.broker.connection import Broker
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
    strikes: dict[str, int] | None = None  # see flow/quarantine.py

    def broker(self) -> Broker:
        return Broker(self.settings, self.state.redis_url, self.name)
