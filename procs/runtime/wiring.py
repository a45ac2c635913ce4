"""Connects a stage to the others by ZeroMQ, and runs its loop.

Each stage binds one PULL socket, and its senders connect to that. The frames are msgpack. msgspec
writes them, since the msgpack package would add 7 µs to each entry.
"""

import time
from collections.abc import Iterator
from math import ceil
from typing import Any, Protocol, Self

import msgspec
import zmq

from pipeline.stages.core import Core, Send
from pipeline.stages.frames import Frame, ToBatcher, ToCollector, ToDelivery, ToShard
from procs.runtime.child import Child

ROLES: dict[type[Frame], str] = {
    ToBatcher: "batcher",
    ToShard: "shard",
    ToDelivery: "delivery",
    ToCollector: "collector",
}
_LINGER_MS = 1000


class Loop(Protocol):
    @property
    def core(self) -> Core: ...

    def filenos(self) -> list[int]: ...

    def step(self, now: float) -> float | None: ...


class Wiring:
    def __init__(self, child: Child, frames_per_step: int = 64) -> None:
        self._child = child
        self._frames_per_step = frames_per_step
        self._encoder = msgspec.msgpack.Encoder()
        self._context = zmq.Context()
        plan = child.node.plan
        self._context.set(zmq.MAX_SOCKETS, 1 + sum(map(len, plan.stage_indexes.values())))
        # The window bounds what is under way, so a queue this long never blocks a healthy sender.
        self._context.setsockopt(zmq.SNDHWM, plan.window + 1000)
        self._context.setsockopt(zmq.LINGER, _LINGER_MS)
        self._context.setsockopt(zmq.RECONNECT_IVL, 10)
        self._inbox: zmq.Socket[bytes] | None = None
        for frame, role in ROLES.items():
            if role == child.role:
                self._decoder: Any = msgspec.msgpack.Decoder(frame)
                self._inbox = self._context.socket(zmq.PULL)
                self._inbox.bind(self._address(role, child.index))
        # Each receiver gets a socket of its own, since one PUSH could neither route nor broadcast.
        self._outboxes: dict[tuple[type, int], zmq.Socket[bytes]] = {}

    def run(self, loop: Loop) -> None:
        child = self._child
        poller = zmq.Poller()
        for source in filter(None, (child.fileno(), self._inbox, *loop.filenos())):
            poller.register(source, zmq.POLLIN)
        child.status = loop.core.status
        child.describe = loop.core.describe
        child.announce()
        while (wake_at := loop.step(time.monotonic())) is not None:
            wait = min(wake_at, child.heartbeat_at) - time.monotonic()
            ready = dict(poller.poll(ceil(max(0, wait) * 1000)))
            if child.fileno() in ready:
                loop.core.receive(child.take_command(), time.monotonic())
            child.send_heartbeat_if_due()

    def monotonic(self) -> float:
        return time.monotonic()

    def receive(self) -> Iterator[object]:
        for _ in range(self._frames_per_step):
            if not (self._inbox and self._inbox.getsockopt(zmq.EVENTS)):
                return
            yield self._decoder.decode(self._inbox.recv(copy=False).buffer)

    def send(self, send: Send) -> None:
        receiver = (type(send.frame), send.index)
        if receiver not in self._outboxes:
            self._outboxes[receiver] = self._context.socket(zmq.PUSH)
            self._outboxes[receiver].connect(self._address(ROLES[receiver[0]], send.index))
        self._outboxes[receiver].send(self._encoder.encode(send.frame))

    def report(self) -> None:
        self._child.report()

    def _address(self, role: str, index: int) -> str:
        return self._child.node.state.ipc(f"{role}-{index}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Only a clean end waits for its last frames to leave."""
        if error is None:
            self._context.destroy()
