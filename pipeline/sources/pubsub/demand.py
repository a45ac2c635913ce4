"""Decides how many pulls to make at once, and how many messages each asks for.

A pull can limit the number of its messages, but not their bytes. So the number follows from the
size of recent messages, and after a quiet time it starts again from 1.
"""

from math import ceil

from pipeline.sources.interface import Room

MAX_PULLS = 8
_MIN_PULLS = 2
# Google returns at most this many messages for a pull.
_MAX_COUNT = 1000
# A pull asks for up to this many times as many messages as the last pull returned.
_GROWTH = 4
# After large messages, the expected size falls to no less than this share with each pull.
_SIZE_DECAY = 0.75


class Demand:
    def __init__(self) -> None:
        self.max_pulls = _MIN_PULLS
        self._max_count = 1
        self._message_bytes = 1.0
        # The open pulls have asked for this many messages.
        self._requested = 0

    def start_pull(self, free: Room) -> int:
        """Returns how many messages a new pull may ask for. 0 means that it must not be made."""
        fitting = min(free.count, ceil(free.bytes / self._message_bytes))
        count = max(0, min(fitting - self._requested, self._max_count))
        self._requested += count
        return count

    def end_pull(self, requested: int, *, received: int = 0, received_bytes: int = 0) -> None:
        self._requested -= requested
        self._max_count = min(max(received * _GROWTH, self._max_count // 2, 1), _MAX_COUNT)
        if received:
            self.max_pulls = min(self.max_pulls + 1, MAX_PULLS)
            mean_bytes = received_bytes / received
            self._message_bytes = max(mean_bytes, self._message_bytes * _SIZE_DECAY, 1)
        else:
            self.max_pulls = max(self.max_pulls - 1, _MIN_PULLS)
