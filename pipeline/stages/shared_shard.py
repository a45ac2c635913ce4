"""A shard that several partitions share. Each has a queue, so none waits for another's Redis."""

from pipeline.flow import NEVER
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.stages.core import At, Core, From, Send
from pipeline.stages.frames import ToShard
from pipeline.stages.shard import Shard


class SharedShard(Core):
    def __init__(self, settings: Settings, plan: Plan, index: int) -> None:
        super().__init__()
        self._shards = {
            partition: Shard(settings, plan, index, partition, self.status.part_for(partition))
            for partition in plan.streams
            if index in plan.shards_of(partition)
        }

    def wake_at(self, now: float) -> float:
        return min((shard.wake_at(now) for shard in self._shards.values()), default=NEVER)

    def _receive(self, message: object, now: float) -> None:
        assert isinstance(message, ToShard | From)
        shard = self._shards[message.partition]
        shard.receive(message.reply if isinstance(message, From) else message, now)

    def _step(self, now: float) -> None:
        self.is_finished = self._is_stopping
        for partition, shard in self._shards.items():
            for action in shard.step(now):
                self._actions.append(action if isinstance(action, Send) else At(partition, action))


def make_shard(settings: Settings, plan: Plan, index: int) -> Core:
    return (SharedShard if plan.partition_count > 1 else Shard)(settings, plan, index)
