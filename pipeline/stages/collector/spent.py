"""Moves buffered events that have run out of tries to the dead letters.

For each page it reads the events, dead-letters them, and only then deletes them from the buffer.
"""

from collections.abc import Iterable

from pipeline.broker.stream.dead_letters import DeadLetterEvents, OffStream
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.retry import spent_reason
from pipeline.sinks.buffer.rows import Stored
from pipeline.sinks.buffer.spent import DeleteSpent, ReadSpent, Spent
from pipeline.stages.core import Failure
from pipeline.stages.status import Status

_PAUSE_AFTER_FAULT = 1.0


class SpentEventMover:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._sinks: dict[str, None] = {}
        self._sink = ""
        self._rows: list[Stored] = []
        # By sink, these events are dead letters already, but a full disk has kept them in the
        # buffer.
        self._moved_ids: dict[str, set[str]] = {}
        self._request: object = None
        self._next_request: object = None
        self._resume_at = -NEVER
        self._has_begun_last = False

    @property
    def is_waiting(self) -> bool:
        return self._request is not None

    @property
    def due_at(self) -> float:
        if self._next_request:
            return -NEVER
        return self._resume_at if self._sinks else NEVER

    def add(self, sinks: Iterable[str]) -> None:
        self._sinks |= dict.fromkeys(sinks)

    def next_request(self, now: float, is_stopping: bool) -> object:
        """At a stop it moves one more page, and leaves the rest for the next start."""
        if not self._next_request and now >= self.due_at and not self._has_begun_last:
            self._has_begun_last = is_stopping
            self._sink = next(iter(self._sinks))
            del self._sinks[self._sink]
            self._next_request = ReadSpent(self._sink)
        self._request = self._next_request
        self._next_request = None
        return self._request

    def receive(self, reply: object, now: float) -> None:
        request = self._request
        self._request = None
        if isinstance(reply, Failure):
            if not isinstance(reply.error, OutageError):
                raise reply.error
            self._status.repeating("dead_letter_delayed", sink=self._sink, error=str(reply.error))
            self.add([self._sink])
            self._resume_at = now + _PAUSE_AFTER_FAULT
        elif isinstance(reply, Spent):
            self._rows = reply.rows
            self._next_request = self._dead_letter() if reply.rows else None
        elif isinstance(request, DeadLetterEvents):
            self._note_dead_letters()
            self._next_request = DeleteSpent(self._sink, self._rows)
        else:
            del self._moved_ids[self._sink]
            self.add([self._sink])  # The buffer may hold more.

    def _unmoved(self) -> list[Stored]:
        moved_ids = self._moved_ids.setdefault(self._sink, set())
        return [row for row in self._rows if row.event_id not in moved_ids]

    def _dead_letter(self) -> DeadLetterEvents:
        rows = self._unmoved()
        off_stream = [
            OffStream(self._reason(row), sink=self._sink, event=row.event_id, subject=row.subject)
            for row in rows
        ]
        return DeadLetterEvents(off_stream, [row.body for row in rows])

    def _note_dead_letters(self) -> None:
        for row in self._unmoved():
            self._moved_ids[self._sink].add(row.event_id)
            ids = row.event(self._sink).ref.ids()
            self._status.counts["dead_letters",] += 1
            self._status.repeating(
                "dead_lettered", reason=self._reason(row), sink=self._sink, **ids
            )

    def _reason(self, row: Stored) -> str:
        return spent_reason(self._sink, row.tries, row.reply)
