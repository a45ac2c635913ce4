"""Notifies systemd of the node's state, by the sd_notify protocol."""

import contextlib
import socket
from collections.abc import Mapping

from pipeline.flow import NEVER


class Systemd:
    def __init__(self, env: Mapping[str, str]) -> None:
        address = env.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._interval = int(env.get("WATCHDOG_USEC") or 0) / 1e6 / 4 or NEVER
        self._fed_at = -NEVER
        self._extended_at = -NEVER

    def notify(self, message: str, timeout: float = 2) -> None:
        if not self._address:
            return
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(timeout)
            sock.sendto(message.encode(), self._address)

    def extend_start(self, now: float) -> None:
        """Asks for more time to start, since a large Redis loads for longer than systemd waits."""
        if now >= self._extended_at + 10:
            self._extended_at = now
            self.notify("EXTEND_TIMEOUT_USEC=60000000")

    def feed_watchdog(self, now: float) -> None:
        if self._interval < NEVER and now >= self._fed_at + self._interval:
            self._fed_at = now
            self.notify("WATCHDOG=1", timeout=0)
