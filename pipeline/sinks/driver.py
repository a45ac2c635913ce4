"""Drives one sink in a delivery process: its outbox decides, its transport sends."""

from collections.abc import Callable
from itertools import groupby
from operator import itemgetter

from pipeline.flow.outbox import Outbox
from pipeline.flow.work import Event, Result, SinkEvents
from pipeline.sinks.interface import Transport

Ended = list[tuple[Result, list[Event]]]
OnSend = Callable[[Result, list[list[Event]]], None]


class Driver:
    """`on_send` hears of the sends that were really made, with their result."""

    def __init__(self, outbox: Outbox, transport: Transport, on_send: OnSend) -> None:
        self.outbox, self.transport, self._on_send = outbox, transport, on_send

    def offer(self, offered: SinkEvents, now: float) -> None:
        self.outbox.add(offered, now)

    def pump(self, now: float, *, stopping: bool = False) -> Ended:
        """Moves everything on. Returns the outcomes that the collector must hear of."""
        outbox = self.outbox
        for result, alike in groupby(self.transport.collect(now), key=itemgetter(1)):
            batches = [batch for batch, _ in alike]
            self._on_send(result, batches)
            outbox.finish(result, batches)
        if stopping:
            outbox.defer_waiting()
        self.transport.start(outbox.dispatch(now), now)
        ended, outbox.ended = outbox.ended, []
        return ended

    def wake_at(self, now: float) -> float:
        return min(self.outbox.wake_at(now), self.transport.wake_at())
