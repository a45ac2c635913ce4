"""The batcher's process. Threads read ahead and save, so that neither waits for parsing."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from random import Random

from pipeline.broker.stream.read import Message
from pipeline.flow.quarantine import Quarantine
from pipeline.flow.work import Retry
from pipeline.stages.batcher.core import Batcher, ReadAhead
from pipeline.stages.batcher.membership import Identity
from pipeline.store.jobs import CheckStore, Expire, SaveBatch, StoreWorker
from procs.runtime.background import BackgroundThreads
from procs.runtime.child import Child
from procs.runtime.node import sharers_of
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, Redis, RedisLoop, answer


def main(child: Child) -> None:
    # The threads need the interpreter often, but only for a moment each time.
    sys.setswitchinterval(0.0005)
    node = child.node
    partition = node.plan.partition_at(child.index)
    identity = Identity(os.getppid(), node.store_identity)
    quarantine = Quarantine[Message | Retry].after(node.suspicions, time.monotonic())
    sharers = sharers_of(node.plan, node.window_flags, partition)
    core = Batcher(node.settings, node.plan, identity, quarantine, Random(), partition, sharers)
    redis = Redis(child.replication, BackgroundThreads(), partition)
    new_worker = partial(StoreWorker, node.settings.mode.store, time, node.store_lock)
    with Wiring(child) as link:
        link.run(BatcherLoop(core, link, redis, new_worker))


class BatcherLoop(RedisLoop[Batcher]):
    def __init__(
        self, core: Batcher, link: Link, redis: Redis, new_worker: Callable[[], StoreWorker]
    ) -> None:
        super().__init__(core, link, redis)
        self._saver = new_worker()
        # Where a second writer would only wait for the first, retention goes between the saves.
        self._expirer = self._saver if self._saver.has_one_writer else new_worker()

    def _perform(self, action: object) -> object:
        match action:
            case ReadAhead():
                self._threads.start("read", lambda: [answer(action.request, self._perform)])
            case SaveBatch() | CheckStore() | Expire():
                worker = self._expirer if isinstance(action, Expire) else self._saver
                worker.add(action)
                self._threads.start(worker, worker.work)
            case _:
                return super()._perform(action)
        return None

    def _close(self) -> None:
        if "store" not in self.core.status.outages:  # In an outage the thread may never be free.
            self._threads.run(self._saver, self._saver.close)
