"""Connects a command to the private Redis: the node's server, or else one that it starts."""

import contextlib
import fcntl
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pipeline.broker.connection import Broker
from pipeline.common.hints import NAME_THE_FOLDER
from pipeline.errors import LogmqError, OutageError
from pipeline.settings.schema import Settings
from procs.cli import output
from procs.runtime import redis_handover
from procs.runtime.redis_handover import Handover, call, is_listening
from procs.runtime.state_dir import StateDir
from procs.supervisor import redis_files
from procs.supervisor.log_rewriter import LogRewriter
from procs.supervisor.private_redis import describe_end, start_server, stop_server

_WAIT_TIMEOUT = 60.0


class CommandRedis:
    """Finds or starts the server, which may change between calls. See `redis_handover`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state = StateDir(settings)
        self._process: subprocess.Popen[bytes] | None = None
        self._address = Path()
        self._is_in_call = False

    @contextlib.contextmanager
    def socket_for_call(self) -> Iterator[Path]:
        """Yields the socket to use for one call. A nested call gets the same socket."""
        if self._is_in_call:
            yield self._address
            return
        give_up_at = time.monotonic() + _WAIT_TIMEOUT
        while True:
            with contextlib.ExitStack() as call_scope:
                if address := self._node_server() or self._own_server(call_scope):
                    self._address = address
                    self._is_in_call = True
                    call_scope.callback(setattr, self, "_is_in_call", False)
                    yield address
                    return
            if time.monotonic() > give_up_at:
                raise self._in_use_error()
            time.sleep(0.02)

    def close(self) -> None:
        if self._process is None:
            return
        try:
            with self._handover.lock(0, is_owner=True) as has_lock:
                if has_lock and self._address == self._handover.address and self._is_serving():
                    self._rewrite_log()
        finally:
            stop_server(self._process)

    @cached_property
    def _handover(self) -> Handover:
        path = self.state.path
        if not self.state.redis.is_dir():
            raise OutageError(f"there is no private Redis in {path}; {NAME_THE_FOLDER}")
        if os.geteuid() not in (0, self.state.redis.stat().st_uid):
            raise LogmqError(f"no permission to start the private Redis of {path}; try sudo")
        return Handover(self.state.redis)

    def _node_server(self) -> Path | None:
        """Returns the socket of the node's server, or None if no node is running."""
        address = self.state.redis_socket
        if not is_listening(address):
            if is_listening(self.state.status_socket):
                raise OutageError(f"the private Redis of {self.state.path} is down; see its log")
            return None
        while self._address != address and call(address, b"PING").startswith(b"-LOADING"):
            if is_listening(self.state.status_socket):
                break  # The node is running, so `status` must report this outage at once.
            time.sleep(0.05)
        return address

    def _own_server(self, call_scope: contextlib.ExitStack) -> Path | None:
        """Returns the socket of this command's own server, which it starts if necessary.

        Returns None while a node that is starting or stopping holds the state folder.
        """
        handover = self._handover
        if not call_scope.enter_context(handover.lock(_WAIT_TIMEOUT, is_owner=self._is_serving())):
            raise self._in_use_error()
        if not (self._is_serving() or self._start()):
            return None
        call_scope.callback(handover.note_use)
        return handover.address

    def _is_serving(self) -> bool:
        is_alive = self._process is not None and self._process.poll() is None
        return is_alive and is_listening(self._handover.address)

    def _start(self) -> bool:
        """Starts a server, and returns False if a node has taken the state folder instead."""
        folder = self.state.redis
        address = self._handover.address
        self._handover.stop_server()
        owner = folder.stat()
        # Under sudo, Redis runs as the service's user, who must own every file that Redis makes.
        as_owner: dict[str, Any] = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
        with self._open_lock(owner) as lock, tempfile.TemporaryFile() as log:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            redis_files.repair(folder)
            self._process = start_server(
                self.settings,
                folder,
                Path(redis_handover.SOCKET),
                log,
                pass_fds=[lock],
                umask=0o027,
                env={"LC_ALL": "C"},
                **(as_owner if os.geteuid() != owner.st_uid else {}),
            )
            while call(address, b"PING") != b"+PONG\r\n":
                if (code := self._process.poll()) == 0:
                    # A node that is starting has shut the server down while it was loading.
                    return False
                if code is not None:
                    log.seek(0)
                    raise OutageError(f"the private redis-server {describe_end(code, log.read())}")
                time.sleep(0.005)
        return True

    @contextlib.contextmanager
    def _open_lock(self, owner: os.stat_result) -> Iterator[int]:
        """Opens the state folder's lock file, and creates it if a restored backup lacks it."""
        path = self.state.lock
        try:
            lock = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            os.fchown(lock, owner.st_uid, -1)
        except FileExistsError:
            lock = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
        try:
            yield lock
        finally:
            os.close(lock)

    def _rewrite_log(self) -> None:
        """Rewrites Redis's log if the command removed entries, as `dlq purge` does."""
        rewriter = LogRewriter(
            self.state.redis,
            self._handover.address,
            lambda error: output.note(f"warning: {error}"),
            is_stale=False,
        )
        with contextlib.closing(rewriter):
            rewriter.finish()

    def _in_use_error(self) -> OutageError:
        return OutageError(
            f"another logmq has held the private Redis of {self.state.path} for "
            f"{_WAIT_TIMEOUT:.0f} s; let it finish, or end it"
        )


class CommandBroker(Broker):
    def __init__(self, server: CommandRedis) -> None:
        settings = server.settings
        self._private = server
        super().__init__(replace(settings.redis, url=server.state.redis_url), settings.broker)

    @contextlib.contextmanager
    def commands(self, key: str = "") -> Iterator[Any]:
        with self._private.socket_for_call() as address:
            self._use_server(str(address))
            with super().commands(key) as client:
                yield client

    def call_each(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        with self.commands():
            return super().call_each(calls)
