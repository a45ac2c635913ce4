"""What the stages send each other. Each frame is named for the stage that gets it."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.entry.parsing import Entry
from pipeline.events.erasures import Erasure
from pipeline.flow.work import (
    Ack,
    DeliveryTag,
    Event,
    EventRef,
    Rejection,
    Result,
    Retry,
    SinkEvents,
)


class Signals(Struct, array_like=True):
    """Control that travels in line with the work, so that it cannot overtake it."""

    flush: bool = False  # the window is exhausted: partial batches go at once
    barrier: bool = False  # to be passed on to the batcher once the work before it is in hand
    circuits: dict[str, int] = {}
    erasures: list[Erasure] = []  # No entry that they cover comes after this.


class ToShard(Struct, array_like=True):
    entries: list[Entry] = []
    retries: list[Retry] = []
    signals: Signals | None = None
    has_peers: bool = False  # Then the entries may have to wait for another node's.


class ToDelivery(Struct, array_like=True):
    """Sinks mostly get the same bodies, and msgpack would write and read each sink's apart."""

    sinks: dict[str, SinkEvents] = {}
    signals: Signals | None = None
    bodies: list[bytes] = []
    places: list[int] = []  # in `bodies`, of each event's

    def take_bodies_out(self) -> None:
        if len(self.sinks) < 2:
            return
        known: dict[int, int] = {}
        for event in self._events():
            self.places.append(place := known.setdefault(id(event.body), len(self.bodies)))
            if place == len(self.bodies):
                self.bodies.append(event.body)
            event.body = b""

    def put_bodies_back(self) -> None:
        for place, event in zip(self.places, self._events(), strict=False):
            event.body = self.bodies[place]

    def _events(self) -> Iterator[Event]:
        for offered in self.sinks.values():
            yield from (*offered.fresh, *offered.retries, *offered.probes)


class ToCollector(Struct, array_like=True):
    outcomes: list[tuple[Result, list[EventRef]]] = []
    finished: list[Ack] = []  # entries with nothing to send
    released: list[DeliveryTag] = []  # entries that turned out to be parked already
    rejections: list[Rejection] = []
    spent_buffers: list[str] = []  # sinks whose disk buffer holds events that are out of tries
    circuits: dict[str, int] = {}
    barriers: int = 0
    heeded: dict[int, int] = {}  # by delivery process, the latest erasure that it has carried out


class ToBatcher(Struct, array_like=True):
    """Credit for the window."""

    tags: list[DeliveryTag] = []
    parked: dict[str, float] = {}  # by sink, the seconds until its soonest newly parked entry
    unsent: set[str] = set()  # sinks that sent a retry back unsent
    circuits: dict[str, int] = {}
    barriers: int = 0
