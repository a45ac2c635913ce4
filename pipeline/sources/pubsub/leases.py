"""Tracks the leases on the messages that a consumer holds, and which are due to be extended."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from msgspec import Struct

from pipeline.flow import NEVER

# After a crash, Pub/Sub delivers the messages that logmq held within this many seconds.
LEASE_SECONDS = 30
# This leaves two thirds of a lease in which to retry an extension that has failed.
_EXTEND_INTERVAL = LEASE_SECONDS / 3


class Lease(Struct, eq=False, gc=False):
    message_id: str
    # This is from the latest delivery. Pub/Sub may ignore an older ack id.
    ack_id: str
    body: bytes


class Leases:
    def __init__(self) -> None:
        # The body is part of the key, since a message's id is unique only within its topic, and a
        # subscription can be created again on another topic.
        self._by_message: dict[tuple[str, bytes], Lease] = {}
        # The lease that is due first comes first.
        self._due_at: OrderedDict[Lease, float] = OrderedDict()
        self.bytes = 0

    def __len__(self) -> int:
        return len(self._due_at)

    def __iter__(self) -> Iterator[Lease]:
        return iter(self._due_at)

    def add(self, new: Lease, now: float) -> Lease:
        """Notes a delivery whose lease was just extended, and returns the lease that is held.

        If that is not `new`, Pub/Sub has delivered a message that was already held.
        """
        lease = self._by_message.setdefault((new.message_id, new.body), new)
        if lease is new:
            self.bytes += len(new.body)
        lease.ack_id = new.ack_id
        self._postpone(lease, now)
        return lease

    def remove(self, lease: Lease) -> None:
        del self._by_message[lease.message_id, lease.body]
        del self._due_at[lease]
        self.bytes -= len(lease.body)

    def take_due(self, now: float, max_count: int) -> list[Lease]:
        """Returns leases for the caller to extend. If that fails, it must call `make_due`."""
        due = takewhile(lambda lease: self._due_at[lease] <= now, self._due_at)
        leases = list(islice(due, max_count))
        for lease in leases:
            self._postpone(lease, now)
        return leases

    def make_due(self, leases: Iterable[Lease]) -> None:
        for lease in leases:
            if lease in self._due_at:  # The message may have been acked meanwhile.
                self._due_at[lease] = -NEVER
                self._due_at.move_to_end(lease, last=False)

    def _postpone(self, lease: Lease, now: float) -> None:
        self._due_at[lease] = now + _EXTEND_INTERVAL
        self._due_at.move_to_end(lease)
