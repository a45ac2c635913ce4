"""Passes the private Redis's files from a command to the next process that needs them.

While no node runs, a command starts its own redis-server, which holds the state folder's lock.
There is a second lock, on Redis's folder, which the command holds only during each call to that
server. Any process that has this handover lock may shut the server down. So no reply is lost, and a
command that is idle, such as one whose output waits in `less`, blocks nobody.
"""

import contextlib
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

SOCKET = "command.sock"
# Another process waits until the server has had no call for this long. The calls of one scan follow
# each other closely, and a scan's cursor would mean nothing to the next server.
_IDLE_AFTER = 0.25
_MAX_WAIT_FOR_IDLE = 10.0
_REPLY_TIMEOUT = 3.0


class Handover:
    def __init__(self, folder: Path) -> None:
        self._fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        # The folder's own path may be too long for a socket's address.
        self.address = Path(f"/proc/self/fd/{self._fd}/{SOCKET}")

    def close(self) -> None:
        os.close(self._fd)

    @contextlib.contextmanager
    def lock(self, timeout: float, *, is_owner: bool = False) -> Iterator[bool]:
        """Takes the handover lock, and yields whether it did so within `timeout`.

        Unless the caller is the command that started the server, it also waits for the server to be
        idle, for up to _MAX_WAIT_FOR_IDLE.
        """
        began = time.monotonic()
        try:
            while not self._try_lock(is_owner or time.monotonic() > began + _MAX_WAIT_FOR_IDLE):
                if time.monotonic() > began + timeout:
                    yield False
                    return
                time.sleep(0.01)
            yield True
        finally:
            fcntl.flock(self._fd, fcntl.LOCK_UN)

    def note_use(self) -> None:
        """Records the time of the latest call as the folder's modification time."""
        with contextlib.suppress(OSError):
            os.utime(self._fd)

    def stop_server(self) -> None:
        """Stops a command's server. At its next call, that command starts or finds another."""
        call(self.address, b"SHUTDOWN NOSAVE")

    def _try_lock(self, even_if_busy: bool) -> bool:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        is_idle = time.time() > os.fstat(self._fd).st_mtime + _IDLE_AFTER
        if even_if_busy or is_idle or not is_listening(self.address):
            return True
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        return False


def is_listening(address: Path) -> bool:
    """Returns whether a server listens there, even one that is busy or refuses this user."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(address))
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError)
    return True


def call(address: Path, command: bytes) -> bytes:
    """Sends one inline command. Returns the start of Redis's reply, or b"" on any failure."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.settimeout(_REPLY_TIMEOUT)
        server.connect(str(address))
        server.sendall(command + b"\r\n")
        return server.recv(256)
    return b""
