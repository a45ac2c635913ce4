"""The private Redis's append-only files: mending, rewriting and making them again."""

import contextlib
import os
import shutil
import socket
import time
from pathlib import Path
from typing import Any

import redis

from pipeline.broker.connection import Broker
from pipeline.common.files import end_without_zeros, sync_folder

_LOGS = "appendonlydir/*.incr.aof"
_MARK_BYTES = 40
_BLOCK = 2**20


def are_present(folder: Path) -> bool:
    return all(any(folder.glob(glob)) for glob in (_LOGS, "appendonlydir/*.manifest"))


def has_appended(folder: Path) -> bool:
    """Whether anything was written since the last rewrite."""
    return any(path.stat().st_size for path in folder.glob(_LOGS))


def mend(folder: Path) -> int:
    """Clears up after a crash, and returns how many zeros it cut off.

    A power cut leaves zeros where a write was not yet synced, and so not yet acknowledged. Redis
    mends a command that is cut short, but refuses these.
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
    """Leaves in them only what Redis holds now, and zeroes the old ones. Returns whether it did."""
    with contextlib.ExitStack() as stack, broker.commands() as client:
        _await_rewrite(client)  # One that is under way may have begun too soon.
        paths = [path for path in folder.glob("appendonlydir/*") if path.suffix in (".aof", ".rdb")]
        old = [stack.enter_context(path.open("r+b")) for path in paths]
        with contextlib.suppress(redis.ResponseError):  # It has just begun one itself.
            client.bgrewriteaof()
        is_done = _await_rewrite(client)
        for file in old:
            if not (status := os.fstat(file.fileno())).st_nlink:
                for start in range(0, status.st_size, _BLOCK):
                    file.write(bytes(min(_BLOCK, status.st_size - start)))
                file.flush()
                os.fsync(file)
    return is_done


def _await_rewrite(client: Any) -> bool:
    while (info := client.info("persistence"))["aof_rewrite_in_progress"] or info[
        "aof_rewrite_scheduled"
    ]:
        time.sleep(0.05)
    return bool(info["aof_last_bgrewrite_status"] == "ok")


def write_again(folder: Path, server: socket.socket) -> None:
    """Asks for its data as a replica would, since it can no longer write to its own folder."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    with server.makefile("rb") as reply, (folder / "copy").open("wb") as copy:
        for command in (b"CLIENT PAUSE 3600000 WRITE", b"REPLCONF capa eof rdb-only 1", b"SYNC"):
            server.sendall(command + b"\r\n")
            while (line := reply.readline()) == b"\n":
                pass
            if not line.startswith((b"+", b"$EOF:")):
                raise OSError(f"it answered {line!r}")
        tail = b""
        while tail != line[5 : 5 + _MARK_BYTES]:
            if not (data := reply.read1()):
                raise OSError("it closed the connection")
            copy.write((tail + data)[:-_MARK_BYTES])
            tail = (tail + data)[-_MARK_BYTES:]
        copy.flush()
        os.fsync(copy)
    shutil.rmtree(folder / "appendonlydir", ignore_errors=True)
    (folder / "copy").rename(folder / "appendonly.aof")  # Redis starts from that.
    sync_folder(folder)
