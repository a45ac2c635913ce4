"""A lock for forked processes that no one of them can keep from the others.

SQLite's own waits are a poll, which a busy writer can win every time.
"""

import fcntl
import os

_NEXT = 0
_HELD = 1


class FairLock:
    """Make it before the fork. The kernel releases it if its holder dies."""

    def __init__(self) -> None:
        self._fd = os.memfd_create("logmq-lock")

    def __del__(self) -> None:
        os.close(self._fd)

    def __enter__(self) -> None:
        # Whoever is next holds the first byte, so the last holder cannot take the second again.
        fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, _NEXT)
        fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, _HELD)
        fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, _NEXT)

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, _HELD)
