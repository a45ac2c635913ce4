"""What a delivery process asks of a sink's disk buffer, and the reply to any of it."""

from collections.abc import Callable

from msgspec import Struct, field

from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.retry_window import Wanted
from pipeline.flow.work import Event
from pipeline.sinks.buffer.rows import Stored


class BufferRequest(Struct):
    sink: str


class AddRows(BufferRequest):
    rows: list[Stored]


class TakeRows(BufferRequest):
    wanted: Wanted
    has_digests: bool = False


class RecordSends(BufferRequest):
    """Writes the rows' new tries and due times, and deletes the rows that were delivered."""

    rows: list[Stored]
    delivered_ids: list[int]


class CloseBuffer(BufferRequest):
    """Records the last sends, and closes the file."""

    rows: list[Stored]
    delivered_ids: list[int]


class DeleteRows(BufferRequest):
    """Looks at some of the rows after this id, and deletes those whose events pass the test."""

    test: Callable[[Event], bool]
    after: int = 0


class Maintain(BufferRequest):
    """Does one small step of opening, recovering or shrinking the file."""


class BufferState(Struct):
    # So many events wait to be sent.
    events: int = 0
    used_bytes: int = 0
    # This is False while the file is not open, or is being recovered. There may be more events
    # then.
    is_counted: bool = False
    # The disk is full, so the results of sends are kept in memory.
    is_in_memory: bool = False
    outage: OutageError | None = None


class TakenRows(Struct):
    rows: dict[int, Stored] = {}
    # This is 0 if more rows are due already.
    next_due_in: float = NEVER
    # These rows were gathered for a digest that is now due, or wait behind such a row.
    digest_ids: set[int] = set()


class BufferReply(Struct):
    """A request that is neither done nor failed met a damaged file, and can be made again now."""

    sink: str
    unix_time: float = 0
    state: BufferState = field(default_factory=BufferState)
    is_done: bool = False
    has_failed: bool = False
    # A new file is in use, in which the ids of earlier rows mean nothing.
    was_replaced: bool = False
    needs_maintenance: bool = False
    # Some events have run out of tries, and the collector should dead-letter them.
    has_spent: bool = False
    # An ordered sink can now be sent a destination's next alert.
    has_unblocked: bool = False
    log_events: list[tuple[str, dict[str, object]]] = []
    taken: TakenRows = field(default_factory=TakenRows)
    # `DeleteRows` has got as far as this row. It is None at the end.
    deleted_to: int | None = None
    # So many acked events were lost at the close, because the disk would not take them.
    lost: int = 0
