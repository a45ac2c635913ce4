"""Bounds the entries that a node holds between their read and their ack or nack."""

from pipeline.flow.work import DeliveryTag


class Window:
    """A full window admits nothing until `refill` entries and a quarter of its bytes are free."""

    def __init__(self, entries: int, size: int, refill: int) -> None:
        self.limit = entries
        self.byte_limit = size
        self._refill = max(1, min(refill, entries // 4))
        self.held: dict[DeliveryTag, int] = {}
        self.bytes = 0
        self.exhausted = False

    def room(self) -> tuple[int, int]:
        """Returns how many entries and bytes may be read now."""
        if self.exhausted:
            return 0, 0
        return self.limit - len(self.held), self.byte_limit - self.bytes

    def hold(self, sizes: dict[DeliveryTag, int]) -> None:
        """Adds tags that are not held yet, each with its entry's size."""
        self.held.update(sizes)
        self.bytes += sum(sizes.values())
        if len(self.held) >= self.limit or self.bytes >= self.byte_limit:
            self.exhausted = True

    def release(self, tags: list[DeliveryTag]) -> None:
        forget = self.held.pop
        self.bytes -= sum([forget(tag, 0) for tag in tags])
        entries_free = self.limit - len(self.held) >= self._refill
        if entries_free and self.bytes <= self.byte_limit * 3 // 4:
            self.exhausted = False
