"""Keeps work that can wait, such as a copy or a query, from slowing the saving of a backlog."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from pipeline.errors import LogmqError
from pipeline.flow import NEVER
from pipeline.settings.schema import Settings
from procs.runtime import status_socket
from procs.runtime.state_dir import StateDir

T = TypeVar("T")

_REST_PER_SECOND = 12
_LONGEST_REST = 10.0
_LOOK_INTERVAL = 0.5


class SideWork:
    def __init__(self, settings: Settings) -> None:
        self._state = StateDir(settings)
        self._look_at = -NEVER
        self._is_behind = False

    def rest_after(self, seconds: float) -> float:
        """How long to rest after working so long: not at all, unless this node is behind."""
        if (now := time.monotonic()) >= self._look_at:
            self._look_at = now + _LOOK_INTERVAL
            self._is_behind = False
            with contextlib.suppress(LogmqError):
                if report := status_socket.ask(self._state):
                    has_backlog = report.depth.backlog > report.batch_size
                    self._is_behind = has_backlog and not report.is_held_up
        return min(seconds * _REST_PER_SECOND, _LONGEST_REST) if self._is_behind else 0

    def paced(self, steps: Iterable[T]) -> Iterator[T]:
        began = time.monotonic()
        for step in steps:
            yield step
            time.sleep(self.rest_after(time.monotonic() - began))
            began = time.monotonic()
