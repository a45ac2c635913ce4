"""Keeps an error of one sink's library from ending the process that serves them all."""

import os
from collections.abc import Sequence

from pipeline.clients.failures import describe
from pipeline.flow import NEVER
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import Sent, SinkSettings, Transport


class GuardedTransport:
    """When its transport raises, the open sends fail, and the next send opens a new one."""

    def __init__(self, settings: SinkSettings, requests: int) -> None:
        self._settings = settings
        self._requests = requests
        self._transport: Transport | None = None
        self._open: dict[int, list[Event]] = {}  # by id()
        self._failed: list[Sent] = []
        # A loop registers one descriptor for good, so this one becomes a copy of each transport's.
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
            self._open[id(batch)] = batch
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
            self._open.pop(id(batch), None)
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
        if isinstance(error, MemoryError):  # It harms the whole process, which must start again.
            raise error
        words = describe(error) if self._transport else f"cannot open the sink: {describe(error)}"
        result = Result(Outcome.FAILED, words)
        self._failed += [(batch, result) for batch in self._open.values()]
        self._transport = None
        self._open = {}
        os.dup2(self._never_ready, self._fd, inheritable=False)
