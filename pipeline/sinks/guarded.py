"""Keeps an error in one sink's client library from ending the process that serves all sinks."""

import os
from collections.abc import Sequence

from pipeline.clients.failures import describe
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import Sent, SinkSettings, Transport


class GuardedTransport:
    """Wraps a sink's transport.

    If the transport raises, all sends in flight fail, and the next send opens a new transport.
    """

    def __init__(self, settings: SinkSettings, requests: int) -> None:
        self._settings = settings
        self._requests = requests
        self._transport: Transport | None = None
        # These batches are in flight. The key is the id() of the list.
        self._batches_by_id: dict[int, list[Event]] = {}
        self._failed: list[Sent] = []
        # The event loop registers `_fd` only once. So `_fd` keeps its number, and dup2 points it at
        # the current transport's descriptor, or at `_never_ready` while there is no transport.
        self._never_ready = os.eventfd(0, os.EFD_CLOEXEC)
        self._fd = os.dup(self._never_ready)
        try:
            self._reopen()
        except Exception as error:
            self._fail(error)

    def fileno(self) -> int:
        return self._fd

    def wake_at(self) -> float:
        if self._failed:
            return -NEVER
        return self._transport.wake_at() if self._transport else NEVER

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        if not batches:
            return
        for batch in batches:
            self._batches_by_id[id(batch)] = batch
        try:
            (self._transport or self._reopen()).start(batches, now)
        except Exception as error:
            self._fail(error)

    def collect(self, now: float) -> list[Sent]:
        sent: list[Sent] = []
        try:
            sent = self._transport.collect(now) if self._transport else []
        except Exception as error:
            self._fail(error)
        for batch, _ in sent:
            self._batches_by_id.pop(id(batch), None)
        if self._failed:
            sent = self._failed + sent
            self._failed = []
        return sent

    def close_idle(self) -> None:
        try:
            if self._transport:
                self._transport.close_idle()
        except Exception as error:
            self._fail(error)

    def _reopen(self) -> Transport:
        self._transport = self._settings.open(self._requests)
        os.dup2(self._transport.fileno(), self._fd, inheritable=False)
        return self._transport

    def _fail(self, error: Exception) -> None:
        if isinstance(error, MemoryError):
            raise error  # A lack of memory affects the whole process, which must be restarted.
        reason = describe(error) if self._transport else f"cannot open the sink: {describe(error)}"
        result = Result(Outcome.FAILED, reason)
        self._failed += [(batch, result) for batch in self._batches_by_id.values()]
        self._transport = None
        self._batches_by_id = {}
        os.dup2(self._never_ready, self._fd, inheritable=False)
