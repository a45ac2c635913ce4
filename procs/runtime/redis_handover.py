"""How the private Redis's files pass from a command to the next process that needs them.

While no node runs, a command starts a redis-server of its own, which holds the state folder's lock.
The command holds a second lock, the turn, during each call to that server. Whoever has the turn may
shut the server down, so no reply is lost, and a command that waits for its pager holds no one up.
"""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

SOCKET = "command.sock"
# The calls of one scan follow each other closely, and its cursor means nothing to the next server.
_QUIET = 0.25
_PATIENCE_FOR_QUIET = 10.0
_REPLY_TIMEOUT = 3.0


class Handover:
    def __init__(self, folder: Path) -> None:
        self._fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        # The folder's own path may be too long for a socket's address.
        self.address = Path(f"/proc/self/fd/{self._fd}/{SOCKET}")

    def close(self) -> None:
        os.close(self._fd)

    @contextlib.contextmanager
    def turn(self, timeout: float, *, is_owner: bool = False) -> Iterator[bool]:
        """Yields whether it got the turn in time. Any but the server's owner waits for a pause."""
        began = time.monotonic()
        try:
            while not self._take(is_owner or time.monotonic() > began + _PATIENCE_FOR_QUIET):
                if time.monotonic() > began + timeout:
                    yield False
                    return
                time.sleep(0.01)
            yield True
        finally:
            fcntl.flock(self._fd, fcntl.LOCK_UN)

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._fd)

    def stop_server(self) -> None:
        """Its command starts another, or uses the node's, at its next call."""
        call(self.address, b"SHUTDOWN NOSAVE")

    def _take(self, at_once: bool) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        is_quiet = time.time() > os.fstat(self._fd).st_mtime + _QUIET
        if at_once or is_quiet or not is_listening(self.address):
            return True
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        return False


def is_listening(address: Path) -> bool:
    """True too if it is busy, or not for this user."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(address))
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError)
    return True


def call(address: Path, command: bytes) -> bytes:
    """The start of Redis's reply, or nothing."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.settimeout(_REPLY_TIMEOUT)
        server.connect(str(address))
        server.sendall(command + b"\r\n")
        return server.recv(256)
    return b""
