"""Tracks the messages that a source holds, from their arrival until they are acked or rejected.

The source adds a working copy of each message to the stream. When the stages have finished with
that copy, Redis has a receipt for it, which says what to do with the message.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import count, islice, takewhile
from typing import Any, Literal

from msgspec import Struct

from pipeline.flow import NEVER

# "again" means that the copy duplicated an unfinished entry, so another copy must be made later.
# "redo" means that the copy was trimmed from the stream, or did not fit in
# source.max_waiting_bytes, so another is needed once there is room.
Receipt = Literal["ack", "reject", "again", "redo"]

_CHUNK_ENTRIES = 1000
_CHUNK_BYTES = 4 * 2**20
_FIRST_WAIT = 0.25
_MAX_WAIT = 4.0
_CHECK_INTERVAL = 0.5
_CHECK_SAMPLE = 20


class Held(Struct, gc=False):
    tag: Any  # The queue's broker knows the message by this delivery tag or receipt handle.
    body: bytes  # The body is kept, since only a redelivery could fetch it again.
    arrived_at: float = 0
    wait: float = 0  # The message waited this long before its latest working copy.
    # A message that was acked early is still kept, in case Redis loses its working copy.
    is_acked: bool = False


class Relay:
    """Holds the messages, and decides which need a working copy, an ack or a rejection.

    A broker requeues a message that is held for too long, and counts a failed delivery. So a
    message that arrived before `overdue_at` is acked early, as soon as Redis is known to have it.
    """

    def __init__(self) -> None:
        self._fresh: deque[Held] = deque()
        self._chunk: list[Held] = []
        self._again: list[tuple[float, int, Held]] = []
        self._order = count()
        self._by_copy_id: dict[str, Held] = {}
        # This is the part of `_by_copy_id` that is not yet acked.
        self._unacked: dict[str, Held] = {}
        self._unmatched: dict[str, Receipt] = {}
        self._check_at = -NEVER
        self._checks_all = False
        self.without_room: list[Held] = []
        self.count = 0
        self.bytes = 0  # `count` and `bytes` cover only the messages that are not yet acked.

    def add(self, messages: list[Held], now: float) -> None:
        for message in messages:
            message.arrived_at = now
            # A consumer hands a message back if it turns out that it cannot reject it.
            message.is_acked = False
        self._fresh += messages
        self.count += len(messages)
        self.bytes += sum([len(message.body) for message in messages])

    def due_at(self) -> float:
        """Returns when a message next needs a working copy."""
        if self._chunk or self._fresh:
            return -NEVER
        return self._again[0][0] if self._again else NEVER

    def next_chunk(self, now: float) -> list[Held]:
        """Returns the messages to copy to the stream next.

        The chunk stays the same until `note_relayed`, so that Redis can recognise a repeated call.
        """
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
        self._by_copy_id |= copies
        self._unacked |= {id_: message for id_, message in copies.items() if not message.is_acked}

    def check_all(self) -> None:
        self._checks_all = True

    def to_check(self, now: float) -> list[str]:
        """Returns the ids of working copies to look for, in case Redis has lost them.

        These are the oldest few, or all of them once one is found missing. Pass the missing ids to
        `note_lost`.
        """
        if now < self._check_at and not self._checks_all:
            return []
        self._check_at = now + _CHECK_INTERVAL
        return list(
            self._by_copy_id if self._checks_all else islice(self._by_copy_id, _CHECK_SAMPLE)
        )

    def note_lost(self, message_ids: Iterable[str]) -> None:
        """Queues the lost copies' messages first, since they arrived before all that still wait."""
        lost = [message for id_ in message_ids if (message := self._forget(id_))]
        self._checks_all = len(lost) > 0
        if lost:
            self._fresh = deque([*lost, *self._chunk, *self._fresh])
            self._chunk = []

    def note_room(self) -> None:
        self._fresh += self.without_room
        self.without_room = []

    def overdue(self, overdue_at: float) -> list[str]:
        late = takewhile(
            lambda id_: self._unacked[id_].arrived_at < overdue_at,
            self._unacked,
        )
        return list(islice(late, _CHUNK_ENTRIES))

    def ack_early(self, message_ids: Iterable[str]) -> list[Held]:
        """Returns the messages to ack now, although their working copies are unfinished."""
        return self._release([self._unacked.pop(id_) for id_ in message_ids])

    def settle(
        self, receipts: Mapping[str, Receipt], now: float, overdue_at: float, *, can_reject: bool
    ) -> tuple[list[Held], list[Held]]:
        """Applies receipts. Returns the messages to ack, and the messages to reject."""
        acks: list[Held] = []
        rejects: list[Held] = []
        receipts = {**self._unmatched, **receipts}
        self._unmatched = {}
        for message_id, receipt in receipts.items():
            if (message := self._forget(message_id)) is None:
                # The receipt may be for the current chunk, if the reply with that chunk's ids was
                # lost.
                if self._chunk:
                    self._unmatched[message_id] = receipt
            elif receipt == "ack" or (receipt == "again" and message.arrived_at < overdue_at):
                acks.append(message)
            elif receipt == "reject" and can_reject and not message.is_acked:
                rejects.append(message)
            elif receipt == "redo":
                self.without_room.append(message)
            else:
                message.wait = min(max(message.wait * 2, _FIRST_WAIT), _MAX_WAIT)
                heapq.heappush(self._again, (now + message.wait, next(self._order), message))
        return self._release(acks), self._release(rejects)

    def _forget(self, message_id: str) -> Held | None:
        self._unacked.pop(message_id, None)
        return self._by_copy_id.pop(message_id, None)

    def _release(self, messages: list[Held]) -> list[Held]:
        unacked = [message for message in messages if not message.is_acked]
        for message in unacked:
            message.is_acked = True
        self.count -= len(unacked)
        self.bytes -= sum([len(message.body) for message in unacked])
        return unacked
