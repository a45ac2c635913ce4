"""The ZeroMQ sockets between the stages. Each stage binds one PULL; its senders connect.

These frames are msgpack written by msgspec: the msgpack package would add 7 µs to each entry.
"""

from collections.abc import Iterator
from typing import Any, Generic, Self, TypeVar

import msgspec
import zmq

from procs.runtime.node import Node

T = TypeVar("T")
_LINGER_MS = 1000


class Pull(Generic[T]):
    def __init__(self, socket: "zmq.Socket[bytes]", frame: type[T]) -> None:
        self.socket = socket
        self._decoder = msgspec.msgpack.Decoder(frame)

    def frames(self, most: int = 64) -> Iterator[T]:
        for _ in range(most):
            if not self.socket.getsockopt(zmq.EVENTS):
                return
            yield self._decoder.decode(self.socket.recv(copy=False).buffer)


class Push(Generic[T]):
    def __init__(self, socket: "zmq.Socket[bytes]") -> None:
        self._socket = socket
        self._encoder = msgspec.msgpack.Encoder()

    def send(self, frame: T) -> None:
        self._socket.send(self._encoder.encode(frame), copy=False)


class Wiring:
    def __init__(self, node: Node) -> None:
        self._state = node.state
        self._context = zmq.Context()
        # The window bounds what is under way, so a queue this long never blocks a healthy sender.
        self._context.setsockopt(zmq.SNDHWM, node.plan.window + 1000)
        self._context.setsockopt(zmq.LINGER, _LINGER_MS)
        self._context.setsockopt(zmq.RECONNECT_IVL, 10)

    def pull(self, role: str, frame: type[T], index: int = 0) -> Pull[T]:
        socket = self._context.socket(zmq.PULL)
        socket.bind(self._state.ipc(f"{role}-{index}"))
        return Pull(socket, frame)

    def push(self, role: str, index: int = 0) -> Push[Any]:
        """One socket for each peer: a shared PUSH could neither route by key nor reach them all."""
        socket = self._context.socket(zmq.PUSH)
        socket.connect(self._state.ipc(f"{role}-{index}"))
        return Push(socket)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Only a clean end waits for its last frames to leave."""
        if error is None:
            self._context.destroy()
