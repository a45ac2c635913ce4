"""Has the private Redis rewrite its append-only log once entries in it are finished."""

import contextlib
import re
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path

from pipeline.flow.rewrites import LogState, RewriteSchedule

_STOP_TIMEOUT = 10.0
_SILENCE_TIMEOUT = 3.0
_INFO_REQUEST = b"INFO commandstats persistence memory\r\nQUIT\r\n"
_FIELD = re.compile(rb"^(\w+):(?:calls=)?(\w+)", re.MULTILINE)


class LogRewriter:
    """Polls Redis's INFO, and sends BGREWRITEAOF when the schedule says so.

    The supervisor must go on while Redis hangs, and it forks, so it has no threads. redis-py would
    block it, and redis-cli would cost a process for each poll. So this uses a non-blocking socket.
    """

    def __init__(
        self, folder: Path, address: Path, warn: Callable[[str], None], *, is_stale: bool
    ) -> None:
        self._folder = folder
        self._address = address
        self._warn = warn
        self._schedule = RewriteSchedule(is_stale=is_stale)
        self._connection: socket.socket | None = None
        self._reply = b""
        self._answers = 0
        self._failures = 0

    def step(self, now: float, *, is_stopping: bool = False) -> None:
        """Reads the reply to the last INFO and sends the next, without waiting for Redis."""
        if not self._read_reply():
            return
        log = _parse(self._reply)
        self._reply = b""
        rewrite = False
        if log:
            self._answers += 1
            if self._schedule.observe(log, now):
                self._fail(f"Redis could not rewrite it; see {self._folder}/redis.log")
            elif self._schedule.is_due(log, now, is_stopping=is_stopping):
                rewrite = self._has_room(log, now)
        if (
            self._send(b"BGREWRITEAOF\r\n" + _INFO_REQUEST if rewrite else _INFO_REQUEST)
            and rewrite
        ):
            self._schedule.begin(now)

    def finish(self, is_forced: Callable[[], bool] = lambda: False) -> None:
        """Waits, for a bounded time, until the log holds no finished entry."""
        began = time.monotonic()
        heard_at = began
        # Redis may have sent the first answer before the last ack, so two are needed.
        answers_needed = self._answers + 2
        failures = self._failures
        while not (self._answers >= answers_needed and self._schedule.is_clean):
            now = time.monotonic()
            answers = self._answers
            if is_forced() or self._failures > failures:
                return
            if now > min(began + _STOP_TIMEOUT, heard_at + _SILENCE_TIMEOUT):
                self._fail("Redis did not rewrite it in time; it does after the next start")
                return
            self.step(now, is_stopping=True)
            heard_at = now if self._answers > answers else heard_at
            time.sleep(0.005)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _has_room(self, log: LogState, now: float) -> bool:
        """Returns whether the disk has room for a rewrite. Redis exits if the disk fills up."""
        with contextlib.suppress(OSError):  # The supervisor notices a folder that is gone.
            if shutil.disk_usage(self._folder).free > 2 * log.cost + log.appended:
                return True
            self._fail(f"the disk of {self._folder} has no room to rewrite it; free some")
        self._schedule.fail(now)
        return False

    def _fail(self, cause: str) -> None:
        self._failures += 1
        self._warn(f"finished entries stay in the private Redis's log for now: {cause}")

    def _send(self, commands: bytes) -> bool:
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.setblocking(False)
        try:
            self._connection.connect(str(self._address))
            self._connection.sendall(commands)
        except OSError:
            self.close()
        return self._connection is not None

    def _read_reply(self) -> bool:
        """Reads what has arrived, and returns False until Redis closes the connection."""
        try:
            while self._connection and (data := self._connection.recv(2**16)):
                self._reply += data
        except BlockingIOError:
            return False
        except OSError:
            self._reply = b""
        self.close()
        return True


def _parse(reply: bytes) -> LogState | None:
    """Returns the state of the log, or None if Redis did not answer or is still loading."""
    info = dict(_FIELD.findall(reply))
    if info.get(b"loading") != b"0" or not reply.endswith(b"+OK\r\n"):
        return None
    base = int(info.get(b"aof_base_size", 0))
    return LogState(
        deletions=sum(int(info.get(name, 0)) for name in (b"cmdstat_xdel", b"cmdstat_xtrim")),
        appended=int(info.get(b"aof_current_size", 0)) - base,
        # After a backlog has drained, Redis holds much less than the last rewrite wrote.
        cost=min(base, int(info[b"used_memory"])),
        is_rewriting=b"1" in (info[b"aof_rewrite_in_progress"], info[b"aof_rewrite_scheduled"]),
        has_failed=info[b"aof_last_bgrewrite_status"] != b"ok",
    )
