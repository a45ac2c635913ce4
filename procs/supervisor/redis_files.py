"""The private Redis's append-only files: repairing, rewriting and restoring them."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

import redis

from pipeline.broker.connection import Broker
from pipeline.common.files import end_without_zeros, sync_folder

_LOGS = "appendonlydir/*.incr.aof"
_BLOCK_BYTES = 2**20


def are_present(folder: Path) -> bool:
    return all(any(folder.glob(glob)) for glob in (_LOGS, "appendonlydir/*.manifest"))


def has_appended(folder: Path) -> bool:
    """Returns whether Redis has logged any write since the last rewrite."""
    return any(path.stat().st_size for path in folder.glob(_LOGS))


def repair(folder: Path) -> int:
    """Repairs the files after a crash, and returns how many zero bytes it cut off the logs.

    A power cut leaves zeros where a write was not yet synced, and so not yet acknowledged. Redis
    drops a last command that is cut short, but refuses to load a log that ends in zeros.

    `redis-check-aof --fix` is not safe to run unattended. It cuts a log at the first damage, even
    in the middle, and so discards every acknowledged write after that point.
    """
    # A rewrite that was killed leaves a copy of the entries, which Redis never removes.
    for path in folder.glob("temp-rewriteaof-*.aof"):
        path.unlink(missing_ok=True)
    count = 0
    for path in folder.glob(_LOGS):
        with path.open("r+b") as log:
            end = end_without_zeros(log.fileno())
            count += log.seek(0, os.SEEK_END) - end
            log.truncate(end)
    return count


def rewrite(folder: Path, broker: Broker) -> bool:
    """Has Redis rewrite its files with only what it holds now, and zeroes the old files.

    Returns whether the rewrite succeeded.
    """
    with contextlib.ExitStack() as stack, broker.commands() as client:
        # A rewrite that is under way may have begun before the latest deletions.
        _await_rewrite(client)
        paths = [path for path in folder.glob("appendonlydir/*") if path.suffix in (".aof", ".rdb")]
        old = [stack.enter_context(path.open("r+b")) for path in paths]
        # Redis refuses if it has just begun a rewrite by itself, which serves as well.
        with contextlib.suppress(redis.ResponseError):
            client.bgrewriteaof()
        is_done = _await_rewrite(client)
        for file in old:
            status = os.fstat(file.fileno())
            is_deleted = status.st_nlink == 0
            if is_deleted:
                for start in range(0, status.st_size, _BLOCK_BYTES):
                    file.write(bytes(min(_BLOCK_BYTES, status.st_size - start)))
                file.flush()
                os.fsync(file)
    return is_done


def _await_rewrite(client: Any) -> bool:
    """Waits until no rewrite is running or scheduled, and returns whether the last succeeded."""
    while True:
        info = client.info("persistence")
        if not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]):
            return bool(info["aof_last_bgrewrite_status"] == "ok")
        time.sleep(0.05)


def restore_from_server(folder: Path, redis_cli: Path, socket_fd: int, max_silence: float) -> None:
    """Makes the folder again from the memory of a Redis whose files were removed. Raises OSError.

    Redis cannot save into a working directory that is gone, so redis-cli fetches a snapshot.
    `socket_fd` is from `open_socket_file`. Redis is left paused, and the caller must end it.
    """
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    snapshot = folder / "copy"
    snapshot.write_bytes(b"")

    def run_cli(*arguments: str | Path) -> None:
        with subprocess.Popen(
            [redis_cli, "-e", "-s", _address_of(socket_fd), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[socket_fd],
            start_new_session=True,  # Ctrl-C must not cut the snapshot short.
        ) as cli:
            output = _await_cli(cli, snapshot, max_silence)
        if cli.returncode:
            last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"redis-cli failed: {last_line}")

    # A write that Redis acknowledged after the snapshot would be lost.
    run_cli("CLIENT", "PAUSE", "3600000", "WRITE")
    run_cli("--rdb", snapshot)
    with snapshot.open("rb") as file:
        os.fsync(file)
    shutil.rmtree(folder / "appendonlydir", ignore_errors=True)
    # Redis loads a lone file of this name as the base of a new append-only log.
    snapshot.rename(folder / "appendonly.aof")
    sync_folder(folder)


def open_socket_file(path: Path) -> int | None:
    """Returns a descriptor that reaches Redis even after its socket file is removed.

    Returns None if no server listens there yet. The file may be that of a Redis that was killed.
    """
    try:
        fd = os.open(path, os.O_PATH)
    except OSError:
        return None
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(_address_of(fd)) == 0:
            return fd
    os.close(fd)
    return None


def _address_of(socket_fd: int) -> str:
    return f"/proc/self/fd/{socket_fd}"


def _await_cli(cli: subprocess.Popen[bytes], snapshot: Path, max_silence: float) -> bytes:
    """Returns what redis-cli printed. Kills it if the snapshot stalls, as it has no timeout."""
    size = 0
    try:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return cli.communicate(timeout=max_silence)[0]
            size_before = size
            size = snapshot.stat().st_size
            if size == size_before:
                raise OSError(f"Redis sent nothing for {max_silence:.0f} s")
    finally:
        cli.kill()
