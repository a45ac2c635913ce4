"""Makes many requests at once on one thread, each on a connection of its own."""

import select
import socket
import time
from collections.abc import Sequence
from functools import partial

from pipeline.errors import first_line
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.http.direct.connection import Connection
from pipeline.sinks.http.direct.dialer import Dial, Dialer, header_lines
from pipeline.sinks.http.request import Endpoint, parse_retry_after, result_of
from pipeline.sinks.interface import TIMED_OUT, Sent


class DirectTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._dialer = Dialer(endpoint)
        self._epoll = select.epoll()
        self._connections_by_fd: dict[int, Connection] = {}
        # This is used as a stack. The latest connection is reused first, so that spare ones stay
        # idle and get closed.
        self._idle: dict[Connection, None] = {}
        # This holds the connections with a request in flight, in order of deadline.
        self._deadlines: dict[Connection, float] = {}
        self._dials: dict[Connection, Dial] = {}
        self._resume_dial_at: dict[Connection, float] = {}
        self._sent: list[Sent] = []

    def fileno(self) -> int:
        return self._epoll.fileno()

    def wake_at(self) -> float:
        if self._sent:
            return -NEVER
        return min([next(iter(self._deadlines.values()), NEVER), *self._resume_dial_at.values()])

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        deadline = now + self._endpoint.timeout
        idle = self._idle
        for batch in batches:
            if idle:
                connection = idle.popitem()[0]
                connection.batch = batch
                connection.is_used = True
                self._deadlines[connection] = deadline
                self._write(connection, self._request(batch), now)
            else:
                self._start_on_new_connection(batch, now)

    def collect(self, now: float) -> list[Sent]:
        for fd, events in self._epoll.poll(0, len(self._connections_by_fd) or 1):
            connection = self._connections_by_fd[fd]
            if connection in self._dials:
                self._advance_dial(connection, now)
            elif connection in self._deadlines:
                if events != select.EPOLLOUT:
                    connection.read()
                if connection.unsent:
                    self._write_more(connection, now)
                elif connection.is_answered or connection.close_reason:
                    self._end(connection, now)
            # An idle connection should get nothing but TLS's own messages, such as session tickets.
            # If data or end-of-file arrives, it is closed.
            elif connection in self._idle and (connection.read() or connection.close_reason):
                self._close(connection)
        for connection in [c for c, at in self._resume_dial_at.items() if at <= now]:
            self._advance_dial(connection, now)
        if next(iter(self._deadlines.values()), NEVER) <= now:
            self._time_out(now)
        sent = self._sent
        self._sent = []
        return sent

    def close_idle(self) -> None:
        for connection in [c for c in self._idle if not c.is_used]:
            self._close(connection)
        for connection in (*self._idle, *self._deadlines):
            connection.is_used = False

    def _start_on_new_connection(self, batch: list[Event], now: float) -> None:
        connection = Connection()
        connection.batch = batch
        self._deadlines[connection] = now + self._endpoint.timeout
        connection.unsent = memoryview(self._request(batch))
        self._dials[connection] = self._dialer.dial(partial(self._watch, connection))
        self._advance_dial(connection, now)

    def _advance_dial(self, connection: Connection, now: float) -> None:
        self._resume_dial_at.pop(connection, None)
        try:
            if (at := next(self._dials[connection])) < NEVER:
                self._resume_dial_at[connection] = at
        except StopIteration as dialed:
            del self._dials[connection]
            connection.sock = dialed.value
            self._write(connection, connection.unsent, now)
        # TLS raises ValueError for a host name that it cannot encode.
        except (OSError, ValueError) as error:
            connection.close_reason = first_line(error)
            self._end(connection, now)

    def _watch(self, connection: Connection, sock: socket.socket, events: int) -> None:
        """Sets the epoll events to wait for on a socket. Closing the socket unregisters it."""
        self._connections_by_fd[sock.fileno()] = connection
        try:
            self._epoll.modify(sock, events)
        except FileNotFoundError:
            self._epoll.register(sock, events)

    def _request(self, batch: list[Event]) -> bytes:
        endpoint = self._endpoint
        head = self._dialer.head
        body = endpoint.body(batch)
        if endpoint.signer:
            head += header_lines(endpoint.signature(batch, body))
        return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)

    def _write(self, connection: Connection, request: bytes | memoryview, now: float) -> None:
        connection.write(request)
        if connection.unsent:
            self._epoll.modify(connection.sock, select.EPOLLIN | select.EPOLLOUT)
        elif connection.close_reason:
            self._end(connection, now)

    def _write_more(self, connection: Connection, now: float) -> None:
        if connection.is_answered and connection.status >= 300:
            connection.close_reason = "the server refused the request before it was fully sent"
        if not connection.close_reason:
            connection.write(connection.unsent)
        if not connection.unsent:
            self._epoll.modify(connection.sock, select.EPOLLIN)
        if connection.close_reason or (connection.is_answered and not connection.unsent):
            self._end(connection, now)

    def _end(self, connection: Connection, now: float) -> None:
        """Records a request's result, and then keeps or closes its connection.

        If a status has arrived, it counts even if the body was then cut short. A request that got
        no status on a reused connection has no result yet, and is repeated on a new connection.
        """
        status = connection.status
        batch = connection.batch
        if 200 <= status < 300 and not self._endpoint.is_refusal:
            self._sent.append((batch, result_of(status)))
        elif status >= 200:
            wait = parse_retry_after(connection.retry_after.decode("latin-1"), time.time())
            self._sent.append((batch, self._endpoint.result(status, wait, connection.body_start)))
        elif not connection.is_reused:
            self._sent.append((batch, Result(Outcome.FAILED, connection.close_reason)))
        if not connection.close_reason:
            del self._deadlines[connection]
            connection.reset_for_reuse()
            self._idle[connection] = None
            return
        self._close(connection)
        if status < 200 and connection.is_reused:
            self._start_on_new_connection(batch, now)

    def _time_out(self, now: float) -> None:
        for connection in [c for c, deadline in self._deadlines.items() if deadline <= now]:
            batch = connection.batch
            self._close(connection)
            if connection.is_reused and connection.status < 200:
                for idle in list(self._idle):
                    self._close(idle)
                self._start_on_new_connection(batch, now)
            else:
                self._sent.append((batch, TIMED_OUT))

    def _close(self, connection: Connection) -> None:
        if dial := self._dials.pop(connection, None):
            dial.close()
        self._idle.pop(connection, None)
        self._deadlines.pop(connection, None)
        self._resume_dial_at.pop(connection, None)
        connection.close()
