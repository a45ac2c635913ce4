"""The supervisor's handles on a child, and on a group of children that restart together."""

import contextlib
import importlib
import os
import signal
import socket
from collections.abc import Iterator, Mapping, Sequence

from pipeline.flow import NEVER
from pipeline.flow.quarantine import CrashHistory
from pipeline.stages.core import Command
from pipeline.telemetry.model import Heartbeat
from procs.runtime import control
from procs.runtime.child import Child, run_child
from procs.runtime.node import Node

# A child that sends no heartbeat for this long is hung. Every call that a child makes has a shorter
# timeout.
HANG_TIMEOUT = 10.0

_MODULES = {
    "batcher": "procs.stages.batcher",
    "shard": "procs.stages.shard",
    "delivery": "procs.stages.delivery",
    "collector": "procs.stages.collector",
    "source": "procs.stages.source",
    "intake": "procs.servers.intake.loop",
    "api": "procs.servers.api.loop",
    "metrics": "procs.servers.metrics",
}


class Process:
    def __init__(self, node: Node, role: str, index: int) -> None:
        self.role = role
        self.index = index
        self.heartbeat: Heartbeat | None = None
        self.silence = 0.0
        self.may_exit = False
        self.exit_code: int | None = None
        self.failure: tuple[int, str] | None = None
        # The module is imported before the fork, so that restarts are quick and children share it.
        main = importlib.import_module(_MODULES[role]).main
        self._channel, childs_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        parent = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            self._channel.close()
            run_child(Child(node, role, index, childs_end), main, parent)
        childs_end.close()
        self._channel.setblocking(False)

    def fileno(self) -> int:
        return self._channel.fileno()

    @property
    def is_alive(self) -> bool:
        return self.exit_code is None

    @property
    def fault(self) -> str | None:
        """Why the process must be replaced, or None if it is healthy or was allowed to exit."""
        if self.is_alive:
            return f"silent for {HANG_TIMEOUT:.0f} s" if self.silence > HANG_TIMEOUT else None
        if self.may_exit and self.exit_code == 0:
            return None
        return self.failure[1] if self.failure else describe_exit(self.exit_code or 0)

    def send(self, command: Command, *, may_exit: bool) -> None:
        self.may_exit |= may_exit
        with contextlib.suppress(OSError):
            self._channel.send(control.encode(command))

    def heartbeats(self) -> Iterator[Heartbeat]:
        """Yields the heartbeats that have arrived. If the channel has closed, reaps the child."""
        while self.is_alive:
            try:
                message = self._channel.recv(control.MAX_BYTES)
            except BlockingIOError:
                return
            # The child died with a command unread. Its last heartbeats can still be read.
            except ConnectionResetError:
                continue
            if not message:
                self.exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
                self._channel.close()
                return
            heartbeat = control.decode(message, Heartbeat)
            self.silence = 0
            if heartbeat.failure:
                self.failure = heartbeat.failure
            else:
                self.heartbeat = heartbeat
            yield heartbeat

    def kill(self) -> None:
        if self.is_alive:
            os.kill(self.pid, signal.SIGKILL)
            self._channel.setblocking(True)  # `heartbeats` now blocks until the child is gone.


class RestartGroup:
    def __init__(self) -> None:
        self.processes: list[Process] = []
        self.history = CrashHistory()
        self.starts = 0
        self.started_at = 0.0
        self.start_at = NEVER

    def start(self, node: Node, roles: Mapping[str, Sequence[int]], now: float) -> None:
        self.starts += 1
        self.started_at = now
        self.start_at = NEVER
        for role, indexes in roles.items():
            self.processes += [Process(node, role, index) for index in indexes]

    def living(self, *roles: str) -> list[Process]:
        return [p for p in self.processes if p.is_alive and (not roles or p.role in roles)]

    @property
    def is_up(self) -> bool:
        return bool(self.processes) and all(process.heartbeat for process in self.processes)


def describe_exit(code: int) -> str:
    return f"killed by signal {-code}" if code < 0 else f"exited with code {code}"
