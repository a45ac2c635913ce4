"""Bounds the entries that a node holds between their read and their ack or nack."""

from collections.abc import MutableSequence

from pipeline.flow.work import DeliveryTag

# However many partitions are busy, each may hold one batch, and this part of the window's bytes.
_MIN_PART_OF_BYTES = 16


class Sharers:
    """Counts the partitions that are using the node's window.

    `flags` has a byte for each, in memory that their batchers share. Each sets only its own.
    """

    def __init__(self, flags: MutableSequence[int], position: int) -> None:
        self._flags = flags
        self._position = position

    def count(self, *, is_using: bool) -> int:
        """Returns how many use it, counting this one."""
        self._flags[self._position] = is_using
        return bytes(self._flags).count(1) + (not is_using)


class Window:
    """A full window admits nothing until `refill` entries and a quarter of its bytes are free."""

    def __init__(self, entries: int, size: int, refill: int) -> None:
        self._whole = (entries, size)
        self._batch_size = refill
        self.limit = entries
        self.byte_limit = size
        self.held: dict[DeliveryTag, int] = {}
        self.bytes = 0
        self.exhausted = False

    def share_among(self, count: int) -> None:
        """Makes this an equal part of the node's window."""
        entries, size = self._whole
        limit = max(entries // count, min(entries, self._batch_size))
        byte_limit = max(1, size // min(count, _MIN_PART_OF_BYTES))
        if (limit, byte_limit) != (self.limit, self.byte_limit):
            self.limit = limit
            self.byte_limit = byte_limit
            self._reopen_if_free()
            self._close_if_full()

    @property
    def part(self) -> float:
        """Its part of the node's window, up to 1."""
        return self.limit / self._whole[0]

    @property
    def others_bytes(self) -> int:
        """The bytes of the node's window that are for other partitions."""
        return self._whole[1] - self.byte_limit

    def room(self) -> tuple[int, int]:
        """Returns how many entries and bytes may be read now."""
        if self.exhausted:
            return 0, 0
        return self.limit - len(self.held), self.byte_limit - self.bytes

    def hold(self, sizes: dict[DeliveryTag, int]) -> None:
        """Adds tags that are not held yet, each with its entry's size."""
        self.held.update(sizes)
        self.bytes += sum(sizes.values())
        self._close_if_full()

    def release(self, tags: list[DeliveryTag]) -> None:
        forget = self.held.pop
        self.bytes -= sum([forget(tag, 0) for tag in tags])
        self._reopen_if_free()

    def _close_if_full(self) -> None:
        if len(self.held) >= self.limit or self.bytes >= self.byte_limit:
            self.exhausted = True

    def _reopen_if_free(self) -> None:
        refill = max(1, min(self._batch_size, self.limit // 4))
        entries_free = self.limit - len(self.held) >= refill
        if entries_free and self.bytes <= self.byte_limit * 3 // 4:
            self.exhausted = False
