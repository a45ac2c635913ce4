"""The redis-server that a node runs for itself when no `redis.url` is set."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

from pipeline.broker.server import is_loading
from pipeline.errors import OutageError
from pipeline.flow import NEVER
from pipeline.flow.quarantine import CrashHistory
from pipeline.settings.schema import Settings
from procs.runtime.child import die_with
from procs.runtime.logs import make_logger
from procs.runtime.node import connect
from procs.runtime.state_dir import StateDir
from procs.supervisor import redis_files
from procs.supervisor.log_rewriter import LogRewriter
from procs.supervisor.process import HANG_TIMEOUT, describe_exit

_STOP_TIMEOUT = 10.0


def find_server() -> Path | None:
    """Returns redis-server, or else valkey-server, which some systems have in its place."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    return Path(program).absolute() if program else None


def _require_server() -> Path:
    if program := find_server():
        return program
    raise OutageError("redis-server is not on PATH; install it, or set redis.url")


def _find_cli() -> Path:
    """Returns the client that was installed with the server, or else the one on PATH."""
    server = _require_server()
    name = server.name.replace("-server", "-cli")
    if program := shutil.which(server.resolve().with_name(name)) or shutil.which(name):
        return Path(program).absolute()
    raise OutageError(f"{name} is not on PATH; install it, or set redis.url")


def start_server(
    settings: Settings,
    folder: Path,
    address: Path,
    log: IO[bytes],
    *,
    is_durable: bool = True,
    **popen_options: Any,
) -> subprocess.Popen[bytes]:
    """Starts a redis-server in `folder`. A relative `address` puts its socket in that folder."""
    program = _require_server()
    host_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    options = {
        "port": 0,
        "unixsocket": address,
        "unixsocketperm": 660,
        "appendonly": "yes" if is_durable else "no",
        "appendfsync": "always",
        # The RDB format keeps the bytes of deleted stream entries.
        "aof-use-rdb-preamble": "no",
        "save": "",
        "maxmemory": settings.redis.max_memory or host_memory // 4,
        "maxmemory-policy": "noeviction",
        "repl-diskless-sync-delay": 0,
        "loglevel": "warning",
    }
    arguments = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    # Redis 8 exits if the locale in LANG is not installed.
    popen_options.setdefault("env", os.environ | {"LC_ALL": "C"})
    return subprocess.Popen(
        [program, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,  # Ctrl-C must not stop Redis before the last ack.
        preexec_fn=partial(die_with, os.getpid()),
        **popen_options,
    )


def stop_server(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        process.kill()  # A kill loses nothing, because Redis has synced every write.
        process.wait()


def describe_end(code: int, log: bytes) -> str:
    lines = log.decode(errors="replace").strip().splitlines()
    return describe_exit(code) + (f": {lines[-1]}" if lines and code > 0 else "")


class PrivateRedis:
    def __init__(self, settings: Settings, state: StateDir) -> None:
        self._settings = settings
        self._state = state
        self._log_file = state.redis / "redis.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._log = make_logger("supervisor", settings.log.level)
        # Only redis-cli can save the data once the folder is removed, so it is required up front.
        self._cli = _find_cli()
        # This is set once Redis listens and has made its files.
        self._socket_fd: int | None = None
        self._rewriter: LogRewriter | None = None
        self._crashes = CrashHistory()
        # Redis used this share of a core between the last two samples.
        self.cpu = 0.0
        self._cpu_seconds = 0.0
        self._sampled_at = 0.0
        self._started_at = 0.0
        self._start_at = NEVER
        self._silent_since = NEVER

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self, now: float) -> None:
        folder = self._state.redis
        address = self._state.redis_socket
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if zeros := redis_files.repair(folder):
            self._log.warning("redis_log_mended", bytes=zeros)
        is_stale = redis_files.has_appended(folder)
        with self._log_file.open("wb") as log:
            self._process = start_server(self._settings, folder, address, log)
        self._rewriter = LogRewriter(folder, address, self._warn_of_log, is_stale=is_stale)
        self._started_at = now
        self._start_at = NEVER
        self._silent_since = NEVER

    def failure(self) -> str | None:
        """Returns why Redis has ended, or None if it has not."""
        if self._process is None or (code := self._process.poll()) is None:
            return None
        with contextlib.suppress(OSError):
            return describe_end(code, self._log_file.read_bytes())
        return describe_exit(code)

    def has_lost_files(self) -> bool:
        """Returns whether Redis's files were removed. Redis would go on acknowledging writes."""
        return self._socket_fd is not None and not redis_files.are_present(self._state.redis)

    def supervise(self, now: float, *, in_outage: bool) -> str | None:
        """Restarts Redis after it dies or hangs. Returns the cause when it notices either."""
        if now >= self._start_at:
            self.start(now)
        if self._process is None:
            return None
        cause = self.failure()
        if cause is None:
            self._sample_cpu(self._process.pid, now)
            self._hold_socket()
            if self._rewriter:
                self._rewriter.step(now)
        if cause is None and self._is_hung(now, in_outage):
            cause = f"silent for {HANG_TIMEOUT:.0f} s"
            self._process.kill()
            self._process.wait()
        if cause:
            self._process = None
            self._release_socket()
            backoff = self._crashes.crashed(now - self._started_at, in_outage=False)
            self._start_at = now + backoff
        return cause

    def stop(self, is_forced: Callable[[], bool] = lambda: False) -> None:
        if self._process is None:
            return
        if self._socket_fd is not None and self.has_lost_files():
            try:
                redis_files.restore_from_server(
                    self._state.redis, self._cli, self._socket_fd, max_silence=HANG_TIMEOUT
                )
            except OSError as error:
                self._log.error("redis_data_lost", error=str(error))
            self._process.kill()
        elif self._socket_fd is not None and self._rewriter and self._process.poll() is None:
            self._rewriter.finish(is_forced)
        self._release_socket()
        stop_server(self._process)

    def _warn_of_log(self, error: str) -> None:
        self._log.warning("redis_log_not_rewritten", error=error)

    def _hold_socket(self) -> None:
        if self._socket_fd is None and redis_files.are_present(self._state.redis):
            self._socket_fd = redis_files.open_socket_file(self._state.redis_socket)

    def _release_socket(self) -> None:
        if self._socket_fd is not None:
            os.close(self._socket_fd)
        self._socket_fd = None
        if self._rewriter:
            self._rewriter.close()

    def _sample_cpu(self, pid: int, now: float) -> None:
        # Fields 14 and 15 are the ticks in user and in system mode. Field 2 may hold spaces.
        user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
        self.cpu = round(max(0, seconds - self._cpu_seconds) / (now - self._sampled_at), 3)
        self._cpu_seconds = seconds
        self._sampled_at = now

    def _is_hung(self, now: float, in_outage: bool) -> bool:
        """Returns whether Redis gives no answer at all.

        The children also report an outage during a long load or on a full disk, where a kill would
        not help. So the supervisor asks Redis itself.
        """
        self._silent_since = min(self._silent_since, now) if in_outage else NEVER
        if now - self._silent_since < HANG_TIMEOUT / 2:
            return False
        self._silent_since = now
        try:
            with contextlib.closing(connect(self._settings)) as broker:
                is_loading(broker)
        except OutageError:
            return True
        return False
