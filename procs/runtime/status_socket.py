"""Lets other processes ask the supervisor for its report, or for the secrets that commands need.

The report and the secrets each have a socket. A client connects, and reads JSON to the end.
"""

import contextlib
import json
import os
import select
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from pipeline.errors import LogmqError, OutageError
from pipeline.settings.mask import FOR_COMMANDS
from pipeline.telemetry.model import NodeReport
from procs.runtime.state_dir import StateDir

_TIMEOUT = 3.0


class Secrets(NamedTuple):
    """The secrets that a node gives to commands. They are never written to disk.

    Only the node's user and root may ask, and they could read the node's memory anyway.
    """

    environment: dict[str, str]
    # These are the sections as at boot, since a reload cannot change their secrets.
    sections: dict[str, Any]


class StatusServer:
    def __init__(self, state: StateDir) -> None:
        self._settings = state.settings
        self._reports = _listen(state.status_socket)
        self._secrets = _listen(state.secrets_socket)
        self._poller = select.epoll()
        for listener in (self._reports, self._secrets):
            self._poller.register(listener, select.EPOLLIN)

    def fileno(self) -> int:
        return self._poller.fileno()

    def close(self) -> None:
        for resource in (self._poller, self._reports, self._secrets):
            resource.close()

    def answer(self, report: Callable[[], NodeReport]) -> None:
        _answer(self._reports, lambda: msgspec.json.encode(report()))
        _answer(self._secrets, self._encode_secrets)

    def _encode_secrets(self) -> bytes:
        sections = {name: getattr(self._settings, name) for name in FOR_COMMANDS}
        # Unlike msgspec, the json module accepts a variable that is not UTF-8.
        return json.dumps(
            Secrets(dict(os.environ), msgspec.to_builtins(sections))._asdict()
        ).encode()


def ask(state: StateDir) -> NodeReport | None:
    """Returns the node's report, or None if no node is running in this folder."""
    text = _read(state.status_socket, state)
    return msgspec.json.decode(text, type=NodeReport) if text else None


def ask_secrets(state: StateDir) -> Secrets | None:
    """Returns None if no node is running, or it does not answer, or it refuses this user."""
    with contextlib.suppress(LogmqError, ValueError):
        found = json.loads(_read(state.secrets_socket, state))
        return Secrets(found["environment"], found["sections"])
    return None


def _listen(address: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(address))
    listener.listen(64)
    listener.setblocking(False)
    return listener


def _answer(listener: socket.socket, reply: Callable[[], bytes]) -> None:
    with contextlib.suppress(OSError), listener.accept()[0] as client:
        client.settimeout(0.1)
        client.sendall(reply())


def _read(address: Path, state: StateDir) -> bytes:
    with socket.socket(socket.AF_UNIX) as server:
        server.settimeout(_TIMEOUT)
        try:
            server.connect(str(address))
            with server.makefile("rb") as reply:
                return reply.read()
        except PermissionError:
            raise LogmqError(f"no permission to read {state.path}; try sudo") from None
        except (TimeoutError, BlockingIOError):
            raise OutageError(f"the supervisor on {state.path} does not answer") from None
        except OSError:
            return b""
