"""The life of a child process: its start, its heartbeats, its commands and its end."""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import NoReturn

from setproctitle import setproctitle

from pipeline.broker.replication import Replication
from pipeline.entry.partition import MAIN
from pipeline.errors import LogmqError
from pipeline.flow import NEVER
from pipeline.stages.core import Command
from pipeline.stages.status import Status
from pipeline.telemetry.model import Heartbeat
from procs.runtime import control
from procs.runtime.host import grow_file_table, keep_freed_memory
from procs.runtime.logs import Summariser, flush_logs, make_logger
from procs.runtime.node import Node, process_name

HEARTBEAT_INTERVAL = 0.5

# A child that has failed waits only this long for stdout, since its restart has to wait too.
_LAST_LINES_TIMEOUT = 2.0
_PR_SET_PDEATHSIG = 1


class Child:
    """A child's link to its supervisor."""

    def __init__(self, node: Node, role: str, index: int, channel: socket.socket) -> None:
        self.node = node
        self.role = role
        self.index = index
        self._channel = channel
        self.log = make_logger(role, node.settings.log.level)
        self.repeats = Summariser(self.log)
        self.status = Status()
        self.describe: Callable[[Heartbeat], None] = lambda heartbeat: None
        self.on_reload: Callable[[], None] = lambda: None
        # The first heartbeat tells the supervisor that the child has started.
        self.has_started = False
        self._last_heartbeat_at = time.monotonic()
        self._cpu_seconds = time.process_time()

    @property
    def heartbeat_at(self) -> float:
        """All children use the same moments, so that the supervisor wakes once for them all."""
        return (self._last_heartbeat_at // HEARTBEAT_INTERVAL + 1) * HEARTBEAT_INTERVAL

    def fileno(self) -> int:
        """Returns the descriptor that is readable when `take_command` has one."""
        return self._channel.fileno()

    def replication(self, partition: int = MAIN) -> Replication:
        """Returns a new connection to that stream."""
        broker = self.node.broker(process_name(self.role, self.index), partition)
        return Replication(broker, is_allowed=self.node.awaits_replicas)

    def announce(self, **fields: object) -> None:
        self.log.info("started", index=self.index, **fields)
        self.send_heartbeat()

    def take_command(self) -> Command:
        """If the supervisor has died, that counts as the command to stop."""
        try:
            data = self._channel.recv(control.MAX_BYTES)
        except ConnectionResetError:  # It died with a heartbeat unread.
            data = b""
        return control.decode(data, Command) if data else Command.STOP

    def report(self) -> None:
        """Writes the log lines in `status`, and sends a heartbeat if it is urgent."""
        self._write_log_lines()
        if self.status.is_urgent:
            self.send_heartbeat()

    def send_heartbeat_if_due(self) -> None:
        """The supervisor takes a child that does not call this for long to be hung."""
        if (now := time.monotonic()) >= self.heartbeat_at:
            self.repeats.flush(now)
            self.send_heartbeat()
            flush_logs()

    def send_heartbeat(self) -> None:
        now = time.monotonic()
        cpu_seconds = time.process_time()
        elapsed = max(now - self._last_heartbeat_at, HEARTBEAT_INTERVAL)
        heartbeat = self.status.to_heartbeat(now)
        heartbeat.cpu = round((cpu_seconds - self._cpu_seconds) / elapsed, 3)
        self.describe(heartbeat)
        self._last_heartbeat_at = now
        self._cpu_seconds = cpu_seconds
        self.has_started = True
        with contextlib.suppress(BlockingIOError):  # The counts then go with a later heartbeat.
            self._channel.send(control.encode(heartbeat), socket.MSG_DONTWAIT)
            self.status.counts.clear()

    def finish(self) -> None:
        self._write_log_lines()
        self.repeats.flush()
        self.send_heartbeat()

    def report_failure(self, code: int, cause: str) -> None:
        self._write_log_lines()
        heartbeat = Heartbeat(counts=list(self.status.counts.items()), failure=(code, cause[:1000]))
        with contextlib.suppress(OSError):
            self._channel.send(control.encode(heartbeat), socket.MSG_DONTWAIT)

    def _write_log_lines(self) -> None:
        for line in self.status.log_lines:
            if line.repeats is None:
                getattr(self.log, line.level)(line.event, **line.fields)
            else:
                self.repeats.warning(line.event, line.repeats, **line.fields)
        self.status.log_lines.clear()


def die_with(parent: int) -> None:
    """Has the kernel kill this process when its parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # The parent had died before the call.
        os._exit(1)


def run_child(child: Child, main: Callable[[Child], None], parent: int) -> NoReturn:
    """Does all that a forked child does. It never returns into the supervisor's code."""
    code = 1
    try:
        die_with(parent)
        signal.set_wakeup_fd(-1)
        # Ctrl-C reaches the whole group, but only the supervisor knows the order to stop in.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        setproctitle(f"logmq: {process_name(child.role, child.index)}")
        # Work makes many short-lived objects and no cycles, so frequent collection finds nothing.
        gc.freeze()
        gc.set_threshold(100_000)
        keep_freed_memory()
        grow_file_table(child.fileno())
        main(child)
        child.finish()
        code = 0
    except LogmqError as error:
        code = error.exit_code
        child.report_failure(code, str(error))
    except BaseException as error:
        child.log.error("crashed", exc_info=True)
        child.report_failure(code, f"{type(error).__name__}: {error}")
    finally:
        try:
            flush_logs(_LAST_LINES_TIMEOUT if code else NEVER)
        finally:
            os._exit(code)
