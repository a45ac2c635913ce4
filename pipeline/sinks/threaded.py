"""A transport for a client that blocks: each send takes a thread, and has a deadline."""

import contextlib
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Generic, TypeVar

from pipeline.clients.failures import describe
from pipeline.common.threads import Threads
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import TIMED_OUT, Sent

_NEVER_SENT = Result(Outcome.DEFERRED, "behind")


class Send:
    """A client's own timeouts are for each read, so a server that trickles would hold a thread for
    ever. At the deadline, the socket is shut under the thread instead."""

    def __init__(self, batch: list[Event], deadline: float) -> None:
        self.batch = batch
        self.deadline = deadline
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self.is_aborted = False

    def use(self, sock: socket.socket | None) -> None:
        with self._lock:
            self._socket = sock
            if self.is_aborted and sock:
                raise TimeoutError

    def abort(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.is_aborted = True
            if self._socket:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath any TLS


S = TypeVar("S", bound=Send)


class ThreadedTransport(ABC, Generic[S]):
    def __init__(self, kind: type[S], threads: int, timeout: float) -> None:
        self._kind = kind
        self._timeout = timeout
        self._threads = Threads[Result](threads)
        self._open: dict[Future[Result], S] = {}  # in order of deadline

    @abstractmethod
    def _send(self, send: S) -> Result:
        """Runs on a thread. If it raises, that send alone fails."""

    def fileno(self) -> int:
        return self._threads.fileno()

    def wake_at(self) -> float:
        return next((send.deadline for send in self._open.values()), NEVER)

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        for batch in batches:
            self._start(self._kind(batch, now + self._timeout))

    def collect(self, now: float) -> list[Sent]:
        return [(send.batch, result) for send, result in self._ended(now)]

    def close_idle(self) -> None:
        """Not every client keeps any."""

    def _start(self, send: S) -> None:
        self._open[self._threads.start(partial(self._run, send))] = send

    def _ended(self, now: float) -> list[tuple[S, Result]]:
        done = [future for future in self._threads.ended() if future in self._open]
        ended = [(self._open.pop(future), future.result()) for future in done]
        while self.wake_at() <= now:
            future = next(iter(self._open))
            send = self._open.pop(future)
            send.abort()
            # One that never got a thread spends no try.
            ended.append((send, _NEVER_SENT if future.cancel() else TIMED_OUT))
        return ended

    def _run(self, send: S) -> Result:
        try:
            return self._send(send)
        except Exception as error:
            return Result(Outcome.FAILED, describe(error))
        finally:
            send.use(None)
