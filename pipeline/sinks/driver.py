"""Drives one sink in a delivery process: its outbox decides, its transport sends."""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

from pipeline.events.erasures import Erasures
from pipeline.flow import NEVER
from pipeline.flow.outbox import Outbox
from pipeline.flow.work import Event, Result, SinkEvents
from pipeline.sinks.interface import Transport

Ended = list[tuple[Result, list[Event]]]
OnSend = Callable[[Result, list[list[Event]]], None]

_IDLE_INTERVAL = 30.0


class Driver:
    """`on_send` hears of the sends that were really made, with their result."""

    def __init__(self, outbox: Outbox, transport: Transport, on_send: OnSend) -> None:
        self.outbox = outbox
        self.transport = transport
        self._on_send = on_send
        self._close_idle_at = -NEVER

    def offer(self, offered: SinkEvents, now: float) -> None:
        self.outbox.add(offered, now)

    def erase(self, erasures: Erasures) -> None:
        self.outbox.erase(erasures.covers_event)

    def pump(self, now: float, *, stopping: bool = False) -> Ended:
        """Moves everything on. Returns the outcomes that the collector must hear of."""
        outbox = self.outbox
        for result, alike in groupby(self.transport.collect(now), key=itemgetter(1)):
            batches = [batch for batch, _ in alike]
            self._on_send(result, batches)
            outbox.finish(result, batches, now)
        if stopping:
            outbox.defer_waiting()
        self.transport.start(outbox.dispatch(now), now)
        if now >= self._close_idle_at:
            self._close_idle_at = now + _IDLE_INTERVAL
            self.transport.close_idle()
        ended = outbox.ended
        outbox.ended = []
        return ended

    def wake_at(self, now: float) -> float:
        return min(self.outbox.wake_at(now), self.transport.wake_at())
