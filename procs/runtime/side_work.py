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

_PAUSE_PER_SECOND_OF_WORK = 12
_MAX_PAUSE = 10.0
_CHECK_INTERVAL = 0.5


class SideWork:
    def __init__(self, settings: Settings) -> None:
        self._state = StateDir(settings)
        self._check_at = -NEVER
        self._is_behind = False

    def pause_after(self, seconds: float) -> float:
        """Returns how long to pause after `seconds` of work: 0, unless this node is behind."""
        if (now := time.monotonic()) >= self._check_at:
            self._check_at = now + _CHECK_INTERVAL
            self._is_behind = False
            with contextlib.suppress(LogmqError):
                if report := status_socket.ask(self._state):
                    has_backlog = report.depth.backlog > report.batch_size
                    self._is_behind = has_backlog and not report.is_held_up
        return min(seconds * _PAUSE_PER_SECOND_OF_WORK, _MAX_PAUSE) if self._is_behind else 0

    def paced(self, steps: Iterable[T]) -> Iterator[T]:
        """Yields the steps, and pauses after each while this node is behind."""
        began = time.monotonic()
        for step in steps:
            yield step
            time.sleep(self.pause_after(time.monotonic() - began))
            began = time.monotonic()
