"""A node's folder: its lock, its name, and where its sockets are."""

import contextlib
import fcntl
import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from pipeline.common.files import has_inode, inode_of, sync_folder
from pipeline.common.hints import NAME_THE_FOLDER
from pipeline.errors import LogmqError, OutageError
from pipeline.settings.load import DEFAULT_STATE_DIR
from pipeline.settings.schema import Settings
from procs.runtime.redis_handover import Handover

# A socket's path holds 107 bytes; this leaves room for the names under `run`.
_MAX_RUN_PATH_BYTES = 80
_LOCK_TIMEOUT = 2.0  # The children of a killed supervisor take a moment to release the lock.
# A command whose call to Redis lasts longer than this is assumed to be suspended.
_HANDOVER_TIMEOUT = 15.0


class StateDir:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.path = Path(settings.state_dir)
        self.buffers = self.path / "buffers"
        self.redis = self.path / "redis"
        self.lock = self.path / "lock"
        self.run_record = self.path / "settings.json"
        self._run = self.path / "run"
        self._name = ""
        self._inodes: dict[Path, int | None] = {}

    @classmethod
    def at(cls, path: Path) -> "StateDir":
        return cls(Settings(state_dir=str(path)))

    @property
    def is_default(self) -> bool:
        """Whether this is the default folder, which depends on the working folder."""
        return self.path == Path(DEFAULT_STATE_DIR).absolute()

    @property
    def run(self) -> Path:
        return Path(os.path.realpath(self._run))

    @property
    def status_socket(self) -> Path:
        return self.run / "status.sock"

    @property
    def redis_socket(self) -> Path:
        return self.run / "redis.sock"

    @property
    def secrets_socket(self) -> Path:
        """The socket that gives out secrets. Only the node's user and root can reach it."""
        return self.run / "ipc" / "secrets"

    @property
    def redis_url(self) -> str:
        return self.settings.redis.url or f"unix://{quote(str(self.redis_socket))}"

    def ipc(self, name: str) -> str:
        return f"ipc://{self.run}/ipc/{name}"

    def node_name(self) -> str:
        """Returns the node's name, which it creates at first. The caller must hold the lock.

        The name is stable across restarts, so that a node resumes its own entries.
        """
        if not (name := self._stored_name()):
            name = self._name or secrets.token_hex(4)
            with (self.path / "node").open("w") as out:
                print(name, file=out, flush=True)
                os.fsync(out)
            sync_folder(self.path)
        self._name = name
        return _with_host(name)

    def known_node_name(self) -> str | None:
        """Returns the node's name, or None if no node has run here as far as this user can tell."""
        with contextlib.suppress(OSError):
            return _with_host(name) if (name := self._stored_name()) else None
        return None

    def require(self) -> None:
        """Raises unless the folder exists and can be read. Commands never create it."""
        if not self.path.exists():
            raise OutageError(f"there is no logmq state at {self.path}; {NAME_THE_FOLDER}")
        if not os.access(self.path, os.R_OK | os.X_OK):
            raise LogmqError(f"no permission to read {self.path}; try sudo")

    def is_intact(self) -> bool:
        """Returns False once the files that `claim` made have been removed or replaced."""
        return all(has_inode(path, inode) for path, inode in self._inodes.items())

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Creates the folder, and locks it against any other `logmq run`."""
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._evicting_commands():
                    self._lock(stack.enter_context(self.lock.open("a")).fileno())
                self.buffers.mkdir(mode=0o700, exist_ok=True)
                self._make_run_folder()
            except OSError as error:
                raise LogmqError(f"cannot use state_dir {self.path}: {error.strerror}") from None
            self._inodes = {p: inode_of(p) for p in (self.lock, self._run / "ipc")}
            try:
                yield
            finally:
                if self.is_intact():  # Otherwise the folder may belong to another node by now.
                    self._remove_run_folder()

    def _stored_name(self) -> str:
        file = self.path / "node"
        # A power cut can leave the file full of zeros.
        return file.read_text().strip("\0 \n") if file.exists() else ""

    @contextlib.contextmanager
    def _evicting_commands(self) -> Iterator[None]:
        """Stops a command's redis-server, and keeps commands from starting another meanwhile."""
        with contextlib.ExitStack() as stack:
            if self.redis.is_dir():
                handover = stack.enter_context(contextlib.closing(Handover(self.redis)))
                stack.enter_context(handover.lock(_HANDOVER_TIMEOUT))
                handover.stop_server()
            yield

    def _lock(self, fd: int) -> None:
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.05)
        raise LogmqError(
            f"another logmq is already running on {self.path}; stop it, or set another state_dir"
        )

    def _make_run_folder(self) -> None:
        self._remove_run_folder()
        if len(os.fsencode(self.run)) <= _MAX_RUN_PATH_BYTES:
            self._run.mkdir(mode=0o750)
        else:
            self._run.symlink_to(tempfile.mkdtemp(prefix="logmq-", dir="/tmp"))
        (self._run / "ipc").mkdir(mode=0o700)

    def _remove_run_folder(self) -> None:
        """Removes only what logmq puts there, in case state_dir is a folder with other uses."""
        shutil.rmtree(self.run / "ipc", ignore_errors=True)
        self.status_socket.unlink(missing_ok=True)
        self.redis_socket.unlink(missing_ok=True)
        (self.run / "outpost").unlink(missing_ok=True)  # A killed 0.2.0 leaves this file behind.
        with contextlib.suppress(FileNotFoundError):
            self.run.rmdir()
        if self._run.is_symlink():
            self._run.unlink()


def _with_host(name: str) -> str:
    """Prefixes the host's name, so that two hosts with a cloned disk are different nodes."""
    return f"{socket.gethostname()}-{name}"
