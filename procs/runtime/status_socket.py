"""How other processes ask the supervisor for its report: connect, and read JSON to the end."""

import contextlib
import socket
from collections.abc import Callable

import msgspec

from pipeline.errors import LogmqError, OutageError
from pipeline.telemetry.model import NodeReport
from procs.runtime.state_dir import StateDir

_TIMEOUT = 3.0


class StatusServer:
    def __init__(self, state: StateDir) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(state.status_socket))
        self._listener.listen(64)
        self._listener.setblocking(False)

    def fileno(self) -> int:
        return self._listener.fileno()

    def close(self) -> None:
        self._listener.close()

    def answer(self, report: Callable[[], NodeReport]) -> None:
        with contextlib.suppress(OSError), self._listener.accept()[0] as client:
            client.settimeout(0.1)
            client.sendall(msgspec.json.encode(report()))


def ask(state: StateDir) -> NodeReport | None:
    """None if no node is running on this folder."""
    with socket.socket(socket.AF_UNIX) as server:
        server.settimeout(_TIMEOUT)
        try:
            server.connect(str(state.status_socket))
            with server.makefile("rb") as reply:
                text = reply.read()
        except PermissionError:
            raise LogmqError(f"no permission to read {state.path}; try sudo") from None
        except (TimeoutError, BlockingIOError):
            raise OutageError(f"the supervisor on {state.path} does not answer") from None
        except OSError:
            return None
    return msgspec.json.decode(text, type=NodeReport) if text else None
