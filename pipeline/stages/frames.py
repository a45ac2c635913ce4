"""What the stages send each other. Each frame is named for the stage that receives it."""

from collections.abc import Iterator

from msgspec import Struct

from pipeline.broker.widespread.requests import Span
from pipeline.entry.parsing import Entry
from pipeline.entry.partition import MAIN
from pipeline.erasure.scope import Erasure
from pipeline.flow.work import (
    Ack,
    DeliveryTag,
    Event,
    EventRef,
    Rejection,
    Result,
    Retry,
    SinkEvents,
    Told,
)


class Checkpoint(Struct, array_like=True):
    """Goes through its partition's shards and every delivery process, and back to the batcher.

    When it is back, the stages have handled all that the batcher sent before it.
    """

    id: int
    # The delivery processes drop these tenants' events first. No more of them will follow.
    erasures: list[Erasure] = []
    # Unless this is set, it comes back without waiting for the requests that are open.
    waits_for_sends: bool = True
    partition: int = MAIN


class Signals(Struct, array_like=True):
    """Control that travels with the entries, so that it cannot overtake them."""

    # The window is full, so no more entries can arrive, and partial batches should go now.
    flush: bool = False
    checkpoint: Checkpoint | None = None
    # By sink, this has the generation of a circuit that has opened or closed.
    circuits: dict[str, int] = {}


class ToShard(Struct, array_like=True):
    entries: list[Entry] = []
    retries: list[Retry] = []
    signals: Signals | None = None
    # With peers, the entries may have to wait until another node has judged earlier ones.
    has_peers: bool = False
    partition: int = MAIN
    # The partition must adopt these widespread failures before it judges any more.
    spans: list[Span] | None = None


class ToDelivery(Struct, array_like=True):
    sinks: dict[str, SinkEvents] = {}
    signals: Signals | None = None
    bodies: list[bytes] = []
    body_indexes: list[int] = []

    def share_bodies(self) -> None:
        """Sinks mostly get the same bodies. This lists each body once, so it is encoded once."""
        if len(self.sinks) < 2:
            return
        indexes_by_id: dict[int, int] = {}
        for event in self._events():
            index = indexes_by_id.setdefault(id(event.body), len(self.bodies))
            self.body_indexes.append(index)
            if index == len(self.bodies):
                self.bodies.append(event.body)
            event.body = b""

    def restore_bodies(self) -> None:
        for index, event in zip(self.body_indexes, self._events(), strict=False):
            event.body = self.bodies[index]

    def _events(self) -> Iterator[Event]:
        for events in self.sinks.values():
            yield from events.all()


class ToCollector(Struct, array_like=True):
    outcomes: list[tuple[Result, list[EventRef]]] = []
    # These entries have nothing to send.
    acks: list[Ack] = []
    # These entries turned out to be parked already, and only have to leave the window.
    released: list[DeliveryTag] = []
    rejections: list[Rejection] = []
    # The disk buffers of these sinks hold events that have run out of tries.
    spent_buffers: list[str] = []
    told: list[Told] = []
    # This stream has rows to transfer to those.
    transfers: set[int] = set()
    circuits: dict[str, int] = {}
    checkpoint_ids: list[int] = []


class ToBatcher(Struct, array_like=True):
    # These are settled, so the window has room for more.
    tags: list[DeliveryTag] = []
    # By sink, this has the seconds until the first of its newly parked entries is due.
    parked: dict[str, float] = {}
    # These sinks returned a retry without sending it.
    unsent: set[str] = set()
    circuits: dict[str, int] = {}
    checkpoint_ids: list[int] = []


Frame = ToShard | ToDelivery | ToCollector | ToBatcher
