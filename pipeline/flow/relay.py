"""The messages that a source holds, from their arrival until a receipt says what to do."""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import count, islice, takewhile
from typing import Any, Literal

from msgspec import Struct

from pipeline.flow import NEVER

# "again": its working copy was a repeat of one that is unfinished, so another must ask later.
# "redo": its working copy came to nothing, so another is needed once there is room.
Receipt = Literal["ack", "reject", "again", "redo"]

_CHUNK_ENTRIES = 1000
_CHUNK_BYTES = 4 * 2**20
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 4.0
_CHECK_INTERVAL = 0.5
_CHECK_SAMPLE = 20


class Held(Struct, gc=False):
    tag: Any  # what its broker knows it by
    body: bytes  # kept, since only a delivery could fetch it again
    arrived_at: float = 0
    wait: float = 0  # before its latest working copy
    is_acked: bool = False  # as overdue; it is kept in case Redis loses its working copy


class Relay:
    """A broker takes back a message that is held for too long, and that spends a delivery. So one
    that arrived before `overdue_at` is acked as soon as Redis is known to have it."""

    def __init__(self) -> None:
        self._fresh: deque[Held] = deque()
        self._chunk: list[Held] = []
        self._again: list[tuple[float, int, Held]] = []
        self._order = count()
        self._relayed: dict[str, Held] = {}  # by the id of the working copy
        self._unacked: dict[str, Held] = {}  # those of them
        self._unmatched: dict[str, Receipt] = {}
        self._check_at = -NEVER
        self._checks_all = False
        self.without_room: list[Held] = []
        self.count = 0
        self.bytes = 0  # of those that are not acked

    def add(self, messages: list[Held], now: float) -> None:
        for message in messages:
            message.arrived_at = now
        self._fresh += messages
        self.count += len(messages)
        self.bytes += sum([len(message.body) for message in messages])

    def due_at(self) -> float:
        """When a message next needs a working copy."""
        return -NEVER if self._chunk or self._fresh else self._again[0][0] if self._again else NEVER

    def next_chunk(self, now: float) -> list[Held]:
        """It stays the same until `note_relayed`, so that a repeated call is known for one."""
        while self._again and self._again[0][0] <= now:
            self._fresh.append(heapq.heappop(self._again)[2])
        if not self._chunk:
            size = 0
            while self._fresh and len(self._chunk) < _CHUNK_ENTRIES and size < _CHUNK_BYTES:
                self._chunk.append(self._fresh.popleft())
                size += len(self._chunk[-1].body)
        return self._chunk

    def note_relayed(self, message_ids: Iterable[str]) -> None:
        copies = dict(zip(message_ids, self._chunk, strict=True))
        self._chunk = []
        self._relayed |= copies
        self._unacked |= {id_: message for id_, message in copies.items() if not message.is_acked}

    def check_all(self) -> None:
        self._checks_all = True

    def to_check(self, now: float) -> list[str]:
        """The working copies to look for, in case Redis has lost them: the oldest few, and all
        if one of those is gone. Follow it with `note_lost`."""
        if now < self._check_at and not self._checks_all:
            return []
        self._check_at = now + _CHECK_INTERVAL
        return list(self._relayed if self._checks_all else islice(self._relayed, _CHECK_SAMPLE))

    def note_lost(self, message_ids: Iterable[str]) -> None:
        """They came before all that have no working copy yet, and so they go first."""
        lost = [message for id_ in message_ids if (message := self._forget(id_))]
        self._checks_all = len(lost) > 0
        if lost:
            self._fresh = deque([*lost, *self._chunk, *self._fresh])
            self._chunk = []

    def note_room(self) -> None:
        self._fresh += self.without_room
        self.without_room = []

    def overdue(self, overdue_at: float) -> list[str]:
        late = takewhile(lambda id_: self._unacked[id_].arrived_at < overdue_at, self._unacked)
        return list(islice(late, _CHUNK_ENTRIES))

    def ack_early(self, message_ids: Iterable[str]) -> list[Held]:
        """Returns the messages to ack."""
        return self._release([self._unacked.pop(id_) for id_ in message_ids])

    def settle(
        self, receipts: Mapping[str, Receipt], now: float, overdue_at: float, *, can_reject: bool
    ) -> tuple[list[Held], list[Held]]:
        """Returns the messages to ack, and those to reject."""
        acks: list[Held] = []
        rejects: list[Held] = []
        receipts = {**self._unmatched, **receipts}
        self._unmatched = {}
        for message_id, receipt in receipts.items():
            if (message := self._forget(message_id)) is None:
                if self._chunk:  # It may be of that chunk, whose ids were in a reply that was lost.
                    self._unmatched[message_id] = receipt
            elif receipt == "ack" or (receipt == "again" and message.arrived_at < overdue_at):
                acks.append(message)
            elif receipt == "reject" and can_reject and not message.is_acked:
                rejects.append(message)
            elif receipt == "redo":
                self.without_room.append(message)
            else:
                message.wait = min(max(message.wait * 2, _FIRST_WAIT), _LONGEST_WAIT)
                heapq.heappush(self._again, (now + message.wait, next(self._order), message))
        return self._release(acks), self._release(rejects)

    def _forget(self, message_id: str) -> Held | None:
        self._unacked.pop(message_id, None)
        return self._relayed.pop(message_id, None)

    def _release(self, messages: list[Held]) -> list[Held]:
        owed = [message for message in messages if not message.is_acked]
        for message in owed:
            message.is_acked = True
        self.count -= len(owed)
        self.bytes -= sum([len(message.body) for message in owed])
        return owed
