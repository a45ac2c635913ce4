"""An event as a disk buffer holds it."""

from msgspec import Struct

from pipeline.events.envelope import ATTEMPT
from pipeline.flow.work import DeliveryTag, Event, EventRef

# As `due`; otherwise that is the Unix time of the next try. An alert is URGENT where another event
# is READY, and BLOCKED while it waits its turn.
SPENT = -1
READY = 0
URGENT = 1
BLOCKED = 2
_NO_TAG = DeliveryTag("")  # A buffered event's entry is acked already.


class Stored(Struct, gc=False):
    id: int | None  # None until it is written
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
        return cls(None, due, ref.tries, "", ref.key, ref.kind, ref.subject, event.id, event.body)

    def event(self, sink: str) -> Event:
        ref = EventRef(_NO_TAG, self.key, 1, sink, self.kind, self.tries, self.subject)
        ref.is_urgent = self.kind != ATTEMPT
        size = len(self.body) + 1
        return Event(ref, self.event_id, self.body, size, size)

    @property
    def is_whole(self) -> bool:
        """JSON holds no NUL. SQLite does not notice when the last page of a long row is zeroed."""
        return isinstance(self.body, bytes) and 0 not in self.body


COLUMNS = ", ".join(Stored.__struct_fields__)
