"""A shard's process."""

from collections.abc import Callable
from functools import cache

from pipeline.broker.connection import Broker
from pipeline.broker.health.judge import Judge, JudgeRequest
from pipeline.broker.replication import Replication
from pipeline.stages.core import Core
from pipeline.stages.shared_shard import make_shard
from procs.runtime.background import BackgroundThreads
from procs.runtime.child import Child
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, Redis, RedisLoop


def main(child: Child) -> None:
    node = child.node
    core = make_shard(node.settings, node.plan, child.index)
    redis = Redis(child.replication, BackgroundThreads())
    # One frame at a time, so that a batch's events go out before the next batch is decoded.
    with Wiring(child, frames_per_step=1) as link:
        link.run(ShardLoop(core, link, redis, node.settings.mode.open_judge))


class ShardLoop(RedisLoop[Core]):
    def __init__(
        self, core: Core, link: Link, redis: Redis, open_judge: Callable[[Broker], Judge]
    ) -> None:
        super().__init__(core, link, redis)
        self._judge_of = cache(open_judge)
        # Settings that no judge can be made with must fail now, so that a reload is taken back.
        self._judge_of(self._redis.broker)

    def _ask(self, redis: Replication, request: object) -> object:
        if isinstance(request, JudgeRequest):
            return request.run(self._judge_of(redis.broker))
        return super()._ask(redis, request)
