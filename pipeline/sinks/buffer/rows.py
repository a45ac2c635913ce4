"""An event as a disk buffer holds it."""

from msgspec import Struct

from pipeline.events.envelope import ATTEMPT
from pipeline.flow.work import DeliveryTag, Event, EventRef

# A row's `due` is either one of these values or the Unix time of its next try. SPENT means out of
# tries. An event that can be sent now is READY, or URGENT if it is an alert. An alert is BLOCKED
# while it waits for an earlier alert of the same destination.
SPENT = -1
READY = 0
URGENT = 1
BLOCKED = 2
_NO_TAG = DeliveryTag("")  # A buffered event's entry is acked already.


class Stored(Struct, gc=False):
    id: int | None  # The id is None until the row is written.
    due: float
    tries: int
    reply: str
    key: str
    kind: int
    subject: str
    event_id: str
    body: bytes

    @classmethod
    def of(cls, event: Event) -> "Stored":
        ref = event.ref
        due = READY if ref.kind == ATTEMPT else URGENT
        # This runs for every event, so the arguments are positional, which is faster.
        return cls(None, due, ref.tries, "", ref.key, ref.kind, ref.subject, event.id, event.body)

    def event(self, sink: str) -> Event:
        # This runs for every event too.
        ref = EventRef(_NO_TAG, self.key, 1, sink, self.kind, self.tries, self.subject)
        ref.is_urgent = self.kind != ATTEMPT
        size = len(self.body) + 1
        return Event(ref, self.event_id, self.body, size, size)

    @property
    def is_whole(self) -> bool:
        """Whether the body is free of NULs, as JSON always is.

        SQLite itself does not notice when the last page of a long row has been zeroed.
        """
        return isinstance(self.body, bytes) and 0 not in self.body


COLUMNS = ", ".join(Stored.__struct_fields__)
