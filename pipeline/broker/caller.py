"""Lets a script notice that Redis has lost writes, or that its caller has lost a reply.

Redis counts each process's writes, and the node remembers the counts that Redis has confirmed.
After a failover, or a restart from an older file, one of Redis's counts is lower than the node's.
Unlike a check of the server's `run_id`, this needs no INFO, works through a proxy, and restarts
nothing if nothing was lost.
"""

import mmap
import secrets
from collections.abc import Sequence
from typing import NamedTuple


class WriteCounts:
    """The confirmed counts, in memory that forked processes share. Each sets only its own."""

    def __init__(self, processes: Sequence[str]) -> None:
        self._processes = list(processes)
        self._counts = memoryview(mmap.mmap(-1, 8 * len(processes))).cast("q")

    def __contains__(self, process: str) -> bool:
        return process in self._processes

    def confirmed(self) -> dict[str, int]:
        return dict(zip(self._processes, self._counts, strict=True))

    def note(self, process: str, count: int) -> None:
        self._counts[self._processes.index(process)] = count


class _Unanswered(NamedTuple):
    call: object
    token: str


class Caller:
    """The process that runs scripts. `counts` also has the processes whose writes it relies on."""

    def __init__(self, process: str = "", counts: WriteCounts | None = None) -> None:
        self.process = process
        # A process that has no count among these only visits the stream, and relies on no others.
        self._counts = counts if counts and process in counts else WriteCounts([process])
        self._unanswered: dict[str, _Unanswered] = {}

    def confirmed_writes(self) -> dict[str, int]:
        return self._counts.confirmed()

    def token_for(self, script: str, call: object) -> str | None:
        """Returns a new token, or the last one if this call repeats one that got no reply."""
        if not self.process:  # A command exits at an outage, so it repeats nothing.
            return None
        last = self._unanswered.get(script)
        if last is None or last.call != call:
            self._unanswered[script] = _Unanswered(call, secrets.token_hex(8))
        return self._unanswered[script].token

    def note_reply(self, script: str, write_count: int) -> None:
        self._unanswered.pop(script, None)
        if write_count:
            self._counts.note(self.process, write_count)

    def accept_loss(self) -> None:
        """Lets a process go on after lost writes, if it can make them again without a restart."""
        self._counts.note(self.process, 0)
