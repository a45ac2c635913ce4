"""The source's process."""

from collections.abc import Iterable

from pipeline.sources.interface import Consumer
from pipeline.sources.settings import source_of
from pipeline.stages.source.core import AckMessages, QueueNews, RejectMessages, Source
from procs.runtime.background import BackgroundThreads
from procs.runtime.child import Child
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, Redis, RedisLoop


def main(child: Child) -> None:
    core = Source(child.node.settings, child.node.plan)
    consumer = source_of(child.node.settings.source).open(core.capacity)
    redis = Redis(child.replication, BackgroundThreads())
    with Wiring(child) as link:
        link.run(SourceLoop(core, link, redis, consumer))


class SourceLoop(RedisLoop[Source]):
    def __init__(self, core: Source, link: Link, redis: Redis, consumer: Consumer) -> None:
        super().__init__(core, link, redis)
        self._consumer = consumer

    def filenos(self) -> list[int]:
        return [*super().filenos(), self._consumer.fileno()]

    def _messages(self, now: float) -> Iterable[object]:
        yield from super()._messages(now)
        consumer = self._consumer
        arrivals = consumer.step(now, self.core.room, taking=self.core.is_taking(now))
        news = QueueNews(
            arrivals=arrivals,
            rejected=consumer.take_rejected(),
            outage=consumer.outage,
            depth=consumer.depth,
            can_reject=consumer.can_reject,
            why_cannot_reject=consumer.why_cannot_reject,
            max_hold_seconds=consumer.max_hold_seconds,
            is_quiet=consumer.is_quiet(),
        )
        yield news

    def _perform(self, action: object) -> object:
        match action:
            case AckMessages():
                self._consumer.ack(action.messages, self._link.monotonic())
            case RejectMessages():
                self._consumer.reject(action.messages, self._link.monotonic())
            case _:
                return super()._perform(action)
        return None

    def _wake_at(self, now: float) -> float:
        return min(super()._wake_at(now), self._consumer.wake_at())

    def _close(self) -> None:
        self._consumer.close()
