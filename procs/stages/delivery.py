"""A delivery process."""

import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from random import Random

from pipeline.common import hints
from pipeline.common.clock import Clock
from pipeline.flow import NEVER
from pipeline.flow.quarantine import checkpoint_wait
from pipeline.settings.sizing import SinkPlan
from pipeline.sinks.buffer.disk import buffer_path
from pipeline.sinks.buffer.file import BufferFile
from pipeline.sinks.buffer.requests import BufferRequest, Maintain
from pipeline.sinks.guarded import GuardedTransport
from pipeline.sinks.interface import Transport
from pipeline.stages.delivery.core import Delivery
from pipeline.stages.delivery.sender import SendsEnded, StartSends
from procs.runtime.child import Child
from procs.runtime.wiring import Wiring
from procs.stages.loop import Link, StageLoop

_CLOSE_IDLE_INTERVAL = 30.0


def main(child: Child) -> None:
    node = child.node
    hints.set_console_url(node.settings.api.public_url)
    core = Delivery(
        node.settings,
        node.plan,
        child.index,
        pacers=node.pacers,
        checkpoint_wait=checkpoint_wait(node.suspicions),
        random=Random(),
    )
    if node.erasures:
        core.erase(node.erasures)
    sinks = node.plan.sinks_of(child.index)
    transports = {
        name: GuardedTransport(sink.settings, node.plan.limits(sink, child.index).requests)
        for name, sink in sinks.items()
    }
    buffers = open_buffers(sinks.values(), node.state.buffers, time)
    with Wiring(child) as link:
        link.run(DeliveryLoop(core, link, transports, buffers))


def open_buffers(sinks: Iterable[SinkPlan], folder: Path, clock: Clock) -> dict[str, BufferFile]:
    buffered = [sink.settings for sink in sinks if sink.settings.buffer == "disk"]
    return {
        sink.name: BufferFile(buffer_path(folder, sink.name), clock, is_ordered=sink.ordered)
        for sink in buffered
    }


class DeliveryLoop(StageLoop[Delivery]):
    def __init__(
        self,
        core: Delivery,
        link: Link,
        transports: Mapping[str, Transport],
        buffers: Mapping[str, BufferFile],
    ) -> None:
        super().__init__(core, link)
        self._transports = transports
        self._buffers = buffers
        self._close_idle_at = -NEVER
        for sink, buffer in buffers.items():  # The first heartbeat must have each buffer's count.
            core.receive(buffer.run(Maintain(sink)), link.monotonic())

    def filenos(self) -> list[int]:
        return [transport.fileno() for transport in self._transports.values()]

    def _messages(self, now: float) -> Iterator[object]:
        yield from super()._messages(now)
        for sink, transport in self._transports.items():
            if sent := transport.collect(now):
                yield SendsEnded(sink, sent)
        if now >= self._close_idle_at:
            self._close_idle_at = now + _CLOSE_IDLE_INTERVAL
            for transport in self._transports.values():
                transport.close_idle()

    def _perform(self, action: object) -> object:
        match action:
            case StartSends():
                self._transports[action.sink].start(action.batches, self._link.monotonic())
                return None
            case BufferRequest():
                return self._buffers[action.sink].run(action)
        return super()._perform(action)

    def _wake_at(self, now: float) -> float:
        return min([super()._wake_at(now), *(t.wake_at() for t in self._transports.values())])
