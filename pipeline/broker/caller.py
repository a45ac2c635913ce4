"""Lets a script notice that Redis has lost writes, or that the caller has lost its reply.

Redis counts each process's writes, and the node remembers the counts that were confirmed. After a
failover, or a restart from an older file, one of Redis's is lower. Unlike the server's `run_id`,
this needs no INFO, works through a proxy, and restarts nothing if nothing was lost.
"""

import mmap
import secrets
from collections.abc import Sequence

import msgspec


class WriteCounts:
    """Processes that are forked after it is made share it. Each sets only its own count."""

    def __init__(self, processes: Sequence[str]) -> None:
        self._processes = list(processes)
        self._counts = memoryview(mmap.mmap(-1, 8 * len(processes))).cast("q")

    def confirmed(self) -> dict[str, int]:
        return dict(zip(self._processes, self._counts, strict=True))

    def note(self, process: str, count: int) -> None:
        self._counts[self._processes.index(process)] = count


class Caller:
    """The process that runs a script. `counts` has those whose writes its own depend on."""

    def __init__(self, name: str = "", counts: WriteCounts | None = None) -> None:
        self._name = name
        self._counts = counts or WriteCounts([name])
        self._unanswered: dict[str, tuple[object, str]] = {}  # by script, a call and its token

    def begin(self, script: str, call: object | None) -> bytes:
        """Returns what caller.lua is told. A `call` that equals the unanswered one is a repeat."""
        token = ""
        if call and self._name:
            if self._unanswered.get(script, [None])[0] != call:
                self._unanswered[script] = call, secrets.token_hex(8)
            token = self._unanswered[script][1]
        fields = {"name": self._name, "script": script, "token": token}
        return msgspec.json.encode(fields | {"confirmed": self._counts.confirmed()})

    def end(self, script: str, write_count: int) -> None:
        self._unanswered.pop(script, None)
        if write_count:
            self._counts.note(self._name, write_count)

    def accept_loss(self) -> None:
        """For a process that makes its lost writes good without a restart."""
        self._counts.note(self._name, 0)
