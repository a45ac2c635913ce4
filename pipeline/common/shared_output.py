"""Writes whole lines to a pipe, socket, terminal or file that several processes write to.

A pipe keeps a write whole only up to PIPE_BUF, so writers take turns under a lock on the output
itself. It is a POSIX record lock: a child does not inherit it, and it ends with its process.
"""

import contextlib
import errno
import fcntl
import mmap
import os
import select
import stat
import threading
import time
from collections.abc import Callable, Iterator

# In seconds. A writer pauses after each turn, for longer than the others wait between their tries.
_TURN = 0.1
_PAUSE = 0.005
_TRY_INTERVAL = 0.002
_NEWLINE = ord("\n")

# For each output, whether its last line is unfinished. Children inherit this memory, so the next
# writer can end a line whose own writer was killed.
_is_mid_line = mmap.mmap(-1, mmap.PAGESIZE)
# A record lock belongs to a whole process, so its threads need a lock of their own.
_thread_locks: dict[tuple[int, int], threading.Lock] = {}


class SharedOutput:
    def __init__(self, fd: int) -> None:
        found = os.fstat(fd)
        key = found.st_dev, found.st_ino
        self._fd = fd
        self._slot = hash(key) % len(_is_mid_line)
        self._thread_lock = _thread_locks.setdefault(key, threading.Lock())
        # A lock on /dev/null would be shared with every program on the host.
        self._needs_lock = not stat.S_ISCHR(found.st_mode) or os.isatty(fd)
        self._poller = select.poll()
        self._poller.register(fd, select.POLLOUT)

    def write(self, lines: bytes, gives_up: Callable[[], bool]) -> int:
        """Returns how many bytes it wrote. It gives up only between lines. Raises OSError."""
        done = 0
        while True:
            with self._lock() as is_held:
                if is_held:
                    done = self._take_turn(lines, done)
            if done == len(lines) or gives_up():
                return done
            time.sleep(_PAUSE if is_held else _TRY_INTERVAL)

    def _take_turn(self, lines: bytes, start: int) -> int:
        ends_at = time.monotonic() + _TURN
        while start < len(lines) and (left := ends_at - time.monotonic()) > 0:
            if not self._poller.poll(left * 1000):
                break
            if _is_mid_line[self._slot]:
                self._write_all(memoryview(b"\n"))
                continue
            fitting = lines.rfind(b"\n", start, start + select.PIPE_BUF)
            end = max(fitting, lines.index(b"\n", start)) + 1
            self._write_all(memoryview(lines)[start:end])
            start = end
        return start

    def _write_all(self, rest: memoryview) -> None:
        """It writes no more at once than a writable pipe takes, so the mark is right at a kill."""
        while True:
            if len(rest) > select.PIPE_BUF:
                _is_mid_line[self._slot] = True
            with contextlib.suppress(BlockingIOError):
                count = os.write(self._fd, rest[: select.PIPE_BUF])
                _is_mid_line[self._slot] = rest[count - 1] != _NEWLINE
                if not (rest := rest[count:]):
                    return
            self._poller.poll()

    @contextlib.contextmanager
    def _lock(self) -> Iterator[bool]:
        """It never waits, since the holder may be a process that is stopped."""
        if not self._thread_lock.acquire(blocking=False):
            yield False
            return
        try:
            yield self._set_lock(fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            self._set_lock(fcntl.LOCK_UN)
            self._thread_lock.release()

    def _set_lock(self, operation: int) -> bool:
        """Returns False if another process holds it. An output without locks is written anyway."""
        try:
            if self._needs_lock:
                fcntl.lockf(self._fd, operation)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True
