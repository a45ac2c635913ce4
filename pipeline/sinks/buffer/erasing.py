"""Takes erased tenants' events out of a buffer, a short step at a time."""

from collections.abc import Callable

from pipeline.flow.work import Event
from pipeline.sinks.buffer.disk import DiskBuffer
from pipeline.sinks.buffer.rows import Stored

_PAGES_PER_STEP = 20


class Erasing:
    def __init__(self, test: Callable[[Event], bool]) -> None:
        self.test = test
        self._after = 0
        self.is_done = False

    def step(self, disk: DiskBuffer) -> list[Stored]:
        """Returns the rows that it removed."""
        found = []
        after = self._after
        is_done = False
        for _ in range(_PAGES_PER_STEP):
            if is_done := not (page := disk.after(after)):
                break
            found += [row for row in page if self.test(row.event(""))]
            after = page[-1].id or 0
        if found:
            disk.record([], [row.id for row in found if row.id])
        self._after = after
        self.is_done = is_done
        return found
