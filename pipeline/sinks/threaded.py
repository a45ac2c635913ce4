"""A base for transports whose client blocks. Each send runs on a thread, and has a deadline."""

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
    """One send in flight, which another thread can abort.

    A client's own timeout applies to each read, so a server that answers a byte at a time could
    hold a thread for ever. At the deadline, `abort` shuts the socket down, which ends the blocked
    call.
    """

    def __init__(self, batch: list[Event], deadline: float) -> None:
        self.batch = batch
        self.deadline = deadline
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self.is_aborted = False

    def set_socket(self, sock: socket.socket | None) -> None:
        """Sets the socket for `abort` to shut down. Raises TimeoutError if it is too late."""
        with self._lock:
            self._socket = sock
            if self.is_aborted and sock:
                raise TimeoutError

    def abort(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.is_aborted = True
            if self._socket:
                # This bypasses SSLSocket.shutdown, which would drop TLS state that is in use.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


S = TypeVar("S", bound=Send)


class ThreadedTransport(ABC, Generic[S]):
    def __init__(self, send_class: type[S], threads: int, timeout: float) -> None:
        self._send_class = send_class
        self._timeout = timeout
        self._threads = Threads[Result](threads)
        # Every send has the same timeout, so this dict is in order of deadline.
        self._in_flight: dict[Future[Result], S] = {}

    @abstractmethod
    def _send(self, send: S) -> Result:
        """Makes one send, on a worker thread. If this raises, only that send fails."""

    def fileno(self) -> int:
        return self._threads.fileno()

    def wake_at(self) -> float:
        return next((send.deadline for send in self._in_flight.values()), NEVER)

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        for batch in batches:
            self._start(self._send_class(batch, now + self._timeout))

    def collect(self, now: float) -> list[Sent]:
        return [(send.batch, result) for send, result in self._ended(now)]

    def close_idle(self) -> None:
        """Does nothing. A subclass whose client keeps connections open overrides this."""

    def _start(self, send: S) -> None:
        self._in_flight[self._threads.start(partial(self._run, send))] = send

    def _ended(self, now: float) -> list[tuple[S, Result]]:
        """Returns the sends that have finished or timed out, and aborts those that timed out."""
        done = [future for future in self._threads.ended() if future in self._in_flight]
        ended = [(self._in_flight.pop(future), future.result()) for future in done]
        while self.wake_at() <= now:
            future = next(iter(self._in_flight))
            send = self._in_flight.pop(future)
            send.abort()
            # A send that was still waiting for a thread is deferred, and does not count as a try.
            ended.append((send, _NEVER_SENT if future.cancel() else TIMED_OUT))
        return ended

    def _run(self, send: S) -> Result:
        try:
            return self._send(send)
        except Exception as error:
            return Result(Outcome.FAILED, describe(error))
        finally:
            send.set_socket(None)
