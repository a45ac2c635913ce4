"""Splits a byte stream into lines, in bounded memory."""

from msgspec import Struct


class Overlong(Struct):
    """A line that was longer than the limit. Only its first bytes are kept."""

    head: bytes


class LineSplitter:
    """Returns a line longer than `limit` once, as an Overlong, and skips the rest of it."""

    HEAD = 64 * 1024

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.partial = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> list[bytes | Overlong]:
        first, *others = data.split(b"\n")
        lines = self._extend(first)
        if others:
            lines += self.finish()
            lines += [self._checked(line) for line in others[:-1]]
            lines += self._extend(others[-1])
        return lines

    def finish(self) -> list[bytes | Overlong]:
        """Ends the unfinished line, and returns it unless it is empty."""
        line = bytes(self.partial)
        self._skipping = False
        self.partial.clear()
        return [line] if line else []

    def _extend(self, data: bytes) -> list[bytes | Overlong]:
        if self._skipping:
            return []
        self.partial += data
        if len(self.partial) <= self._limit:
            return []
        overlong = Overlong(bytes(self.partial[: self.HEAD]))
        self.partial.clear()
        self._skipping = True
        return [overlong]

    def _checked(self, line: bytes) -> bytes | Overlong:
        return line if len(line) <= self._limit else Overlong(line[: self.HEAD])
