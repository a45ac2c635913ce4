"""The batcher's process. Threads read ahead and save, so that neither waits for parsing."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from itertools import chain
from random import Random

from pipeline.broker.replication import Replication
from pipeline.broker.stream.read import Message
from pipeline.common.clock import Clock
from pipeline.flow.quarantine import Quarantine
from pipeline.flow.work import Retry
from pipeline.stages.batcher.core import Batcher, ReadAhead
from pipeline.stages.batcher.membership import Identity
from pipeline.store.interface import Store
from pipeline.store.jobs import CheckStore, Expire, SaveBatch, StoreWorker
from procs.runtime.background import Background, BackgroundThread
from procs.runtime.child import Child
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, StageLoop, answer


def main(child: Child) -> None:
    # The threads need the interpreter often, but only for a moment each time.
    sys.setswitchinterval(0.0005)
    node = child.node
    identity = Identity(os.getppid(), node.store_identity)
    quarantine = Quarantine[Message | Retry].after(node.suspicions, time.monotonic())
    core = Batcher(node.settings, node.plan, identity, quarantine, Random())
    with Wiring(child) as link:
        store = node.settings.mode.store
        link.run(BatcherLoop(core, link, child.replication(), store, time, BackgroundThread))


class BatcherLoop(StageLoop[Batcher]):
    def __init__(
        self,
        core: Batcher,
        link: Link,
        redis: Replication,
        store: Store,
        clock: Clock,
        new_thread: Callable[[], Background],
    ) -> None:
        super().__init__(core, link, redis)
        self._reading = new_thread()
        self._saving = new_thread()
        self._saver = StoreWorker(store, clock)
        # Where a second writer would only wait for the first, retention goes between the saves.
        self._expiring = self._saving if store.has_one_writer else new_thread()
        self._expirer = self._saver if store.has_one_writer else StoreWorker(store, clock)
        self._threads = list(dict.fromkeys([self._reading, self._saving, self._expiring]))

    def filenos(self) -> list[int]:
        return [thread.fileno() for thread in self._threads]

    def _messages(self, now: float) -> Iterable[object]:
        return chain(super()._messages(now), *(thread.collect() for thread in self._threads))

    def _perform(self, action: object) -> object:
        match action:
            case ReadAhead():
                self._reading.start(lambda: [answer(action.request, self._perform)])
            case SaveBatch() | CheckStore():
                self._saver.add(action)
                self._saving.start(self._saver.work)
            case Expire():
                self._expirer.add(action)
                self._expiring.start(self._expirer.work)
            case _:
                return super()._perform(action)
        return None

    def _close(self) -> None:
        if "store" not in self.core.status.outages:  # In an outage the thread may never be free.
            self._saving.run(self._saver.close)
