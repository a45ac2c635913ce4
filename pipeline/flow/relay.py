"""The messages that a source holds, from their arrival until a receipt says what to do."""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import count, islice
from typing import Any, Literal

from msgspec import Struct

from pipeline.flow import NEVER

# "again": its working copy proves nothing, so another is needed.
Receipt = Literal["ack", "reject", "again"]

_CHUNK_ENTRIES, _CHUNK_BYTES = 1000, 4 * 2**20
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 4.0
_AUDIT_INTERVAL, _AUDIT_SAMPLE = 0.5, 20


class Held(Struct, gc=False):
    tag: Any  # what its broker knows it by
    body: bytes  # kept, since only a delivery could fetch it again
    wait: float = 0  # before its latest working copy


class Relay:
    def __init__(self) -> None:
        self._fresh: deque[Held] = deque()
        self._again: list[tuple[float, int, Held]] = []
        self._order = count()
        self._relayed: dict[str, Held] = {}  # by the id of the working copy
        self._audit_at, self._audits_all = -NEVER, False
        self.count = self.bytes = 0

    def add(self, messages: list[Held]) -> None:
        self._fresh += messages
        self.count += len(messages)
        self.bytes += sum([len(message.body) for message in messages])

    def due_at(self) -> float:
        """When a message next needs a working copy."""
        return -NEVER if self._fresh else self._again[0][0] if self._again else NEVER

    def next_chunk(self, now: float) -> list[Held]:
        """It stays next until `note_relayed`."""
        while self._again and self._again[0][0] <= now:
            self._fresh.append(heapq.heappop(self._again)[2])
        chunk, size = [], 0
        for message in islice(self._fresh, _CHUNK_ENTRIES):
            chunk.append(message)
            if (size := size + len(message.body)) >= _CHUNK_BYTES:
                break
        return chunk

    def note_relayed(self, message_ids: Iterable[str]) -> None:
        for message_id in message_ids:
            self._relayed[message_id] = self._fresh.popleft()

    def to_audit(self, now: float) -> list[str]:
        """The working copies to look for, in case Redis has lost them: the oldest few, and all
        if one of those is gone."""
        if now < self._audit_at and not self._audits_all:
            return []
        ids = list(self._relayed if self._audits_all else islice(self._relayed, _AUDIT_SAMPLE))
        self._audit_at, self._audits_all = now + _AUDIT_INTERVAL, False
        return ids

    def note_lost(self, message_ids: Iterable[str]) -> None:
        lost = [self._relayed.pop(id_) for id_ in message_ids if id_ in self._relayed]
        self._fresh += lost
        self._audits_all = len(lost) > 0

    def settle(self, receipts: Mapping[str, Receipt], now: float) -> tuple[list[Held], list[Held]]:
        """Returns the messages to ack, and those to reject."""
        acks: list[Held] = []
        rejects: list[Held] = []
        for message_id, receipt in receipts.items():
            if (message := self._relayed.pop(message_id, None)) is None:
                continue
            if receipt == "again":
                message.wait = min(max(message.wait * 2, _FIRST_WAIT), _LONGEST_WAIT)
                heapq.heappush(self._again, (now + message.wait, next(self._order), message))
            else:
                (acks if receipt == "ack" else rejects).append(message)
                self.count -= 1
                self.bytes -= len(message.body)
        return acks, rejects
