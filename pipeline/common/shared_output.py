"""Writes whole lines to a pipe, socket, terminal or file that several processes write to.

A write to a pipe is atomic only up to PIPE_BUF bytes, so a writer first locks the output itself.
The lock is a POSIX record lock, which a child does not inherit, and which is released if its
process dies.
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

# These are in seconds. After it releases the lock, a writer pauses for longer than the others wait
# between their tries, so that one of them gets the lock next.
_MAX_HOLD = 0.1
_PAUSE_AFTER_HOLD = 0.005
_RETRY_INTERVAL = 0.002
_NEWLINE = ord("\n")

# This has a flag for each output, which is set while the output's last line is unfinished. Forked
# children share the memory, so if a writer is killed in mid-line, the next writer can end that
# line.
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

    def write(self, lines: bytes, should_give_up: Callable[[], bool]) -> int:
        """Writes the lines, and returns how many bytes it wrote. Raises OSError.

        The write stops early if `should_give_up` returns True, but never in the middle of a line.
        """
        done = 0
        while True:
            with self._lock() as is_held:
                if is_held:
                    done = self._write_while_locked(lines, done)
            if done == len(lines) or should_give_up():
                return done
            time.sleep(_PAUSE_AFTER_HOLD if is_held else _RETRY_INTERVAL)

    def _write_while_locked(self, lines: bytes, start: int) -> int:
        """Writes whole lines from offset `start` for up to _MAX_HOLD. Returns the new offset."""
        ends_at = time.monotonic() + _MAX_HOLD
        while start < len(lines) and (left := ends_at - time.monotonic()) > 0:
            if not self._poller.poll(left * 1000):
                break
            if _is_mid_line[self._slot]:
                self._write_all(memoryview(b"\n"))
                continue
            last_newline_that_fits = lines.rfind(b"\n", start, start + select.PIPE_BUF)
            end = max(last_newline_that_fits, lines.index(b"\n", start)) + 1
            self._write_all(memoryview(lines)[start:end])
            start = end
        return start

    def _write_all(self, rest: memoryview) -> None:
        """Writes all of `rest`, and keeps the mid-line flag up to date.

        Each write is at most PIPE_BUF bytes, which a writable pipe takes whole. So the flag is
        right even if the process is killed while it waits for the pipe.
        """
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
        """Tries to take the lock, and yields whether it did.

        It never waits, since the holder may be a process that has been stopped.
        """
        if not self._thread_lock.acquire(blocking=False):
            yield False
            return
        try:
            yield self._set_lock(fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            self._set_lock(fcntl.LOCK_UN)
            self._thread_lock.release()

    def _set_lock(self, operation: int) -> bool:
        """Locks or unlocks the output. Returns False only if another process holds the lock.

        So an output that does not support locks is still written to.
        """
        try:
            if self._needs_lock:
                fcntl.lockf(self._fd, operation)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True
