"""Drives a consumer as the source stage does."""

import time

from pipeline.sources.interface import Room
from pipeline.sources.settings import source_of
from tests.support.waiting import eventually

_ROOM = Room(100, 10**9)


class Source:
    def __init__(self, settings, room=_ROOM):
        self.consumer = source_of(settings).open(room)
        self.arrived = []
        self._room = room

    def until(self, is_done, *, taking=True):
        def step():
            self.arrived += self.consumer.step(time.monotonic(), self._room, taking=taking).messages
            return is_done()

        return eventually(step, 60, pause=0.01)

    def take(self, count):
        self.until(lambda: len(self.arrived) >= count)
        taken = self.arrived
        self.arrived = []
        return taken
