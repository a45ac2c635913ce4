"""The collector's process."""

from pathlib import Path
from random import Random

from pipeline.sinks.buffer.spent import DeleteSpent, ReadSpent
from pipeline.stages.collector.core import Collector
from procs.runtime.background import BackgroundThreads
from procs.runtime.child import Child
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, Redis, RedisLoop


def main(child: Child) -> None:
    node = child.node
    partition = node.plan.partition_at(child.index)
    core = Collector(node.settings, node.plan, partition, Random())
    redis = Redis(child.replication, BackgroundThreads(), partition)
    with Wiring(child) as link:
        link.run(CollectorLoop(core, link, redis, node.state.buffers))


class CollectorLoop(RedisLoop[Collector]):
    def __init__(self, core: Collector, link: Link, redis: Redis, buffers: Path) -> None:
        super().__init__(core, link, redis)
        self._buffers = buffers

    def _perform(self, action: object) -> object:
        if isinstance(action, ReadSpent | DeleteSpent):
            return action.run(self._buffers)
        return super()._perform(action)
