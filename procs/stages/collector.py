"""The collector's process."""

from pathlib import Path
from random import Random

from pipeline.broker.replication import Replication
from pipeline.sinks.buffer.spent import DeleteSpent, ReadSpent
from pipeline.stages.collector.core import Collector
from procs.runtime.child import Child
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, StageLoop


def main(child: Child) -> None:
    core = Collector(child.node.settings, Random())
    with Wiring(child) as link:
        link.run(CollectorLoop(core, link, child.replication(), child.node.state.buffers))


class CollectorLoop(StageLoop[Collector]):
    def __init__(self, core: Collector, link: Link, redis: Replication, buffers: Path) -> None:
        super().__init__(core, link, redis)
        self._buffers = buffers

    def _perform(self, action: object) -> object:
        if isinstance(action, ReadSpent | DeleteSpent):
            return action.run(self._buffers)
        return super()._perform(action)
