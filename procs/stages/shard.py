"""A shard's process."""

from pipeline.broker.health.judge import Judge, JudgeRequest
from pipeline.broker.replication import Replication
from pipeline.stages.shard import Shard
from procs.runtime.child import Child
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, StageLoop


def main(child: Child) -> None:
    node = child.node
    core = Shard(node.settings, node.plan, child.index)
    redis = child.replication()
    # One frame at a time, so that a batch's events go out before the next batch is decoded.
    with Wiring(child, frames_per_step=1) as link:
        link.run(ShardLoop(core, link, redis, node.settings.mode.open_judge(redis.broker)))


class ShardLoop(StageLoop[Shard]):
    def __init__(self, core: Shard, link: Link, redis: Replication, judge: Judge) -> None:
        super().__init__(core, link, redis)
        self._judge = judge

    def _perform(self, action: object) -> object:
        if isinstance(action, JudgeRequest):
            return action.run(self._judge)
        return super()._perform(action)
