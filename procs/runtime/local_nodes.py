"""Finds the folders of the nodes that run on this host, as far as this user may see them."""

import contextlib
import os
import pwd
from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeline.errors import LogmqError
from pipeline.settings.schema import Settings
from procs.runtime import run_record
from procs.runtime.state_dir import StateDir

_TITLE = b"logmq: supervisor"


def with_file(file: Path) -> list[StateDir]:
    """Returns the folders of the running nodes that were started with this settings file."""
    # Any user can start a process that claims to be a supervisor, and so lead commands to another
    # store. So only the processes of these users count.
    trusted = {0, os.geteuid()}
    with contextlib.suppress(KeyError):
        trusted.add(pwd.getpwnam("logmq").pw_uid)
    with contextlib.suppress(OSError):
        trusted.add(file.stat().st_uid)
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if process.stat().st_uid in trusted and _is_supervisor(process):
                found += [
                    state
                    for state in _folders_of(process)
                    if (record := run_record.read(state)) and is_same_file(record.file, file)
                ]
    return found


def on_stream(settings: Settings) -> list[StateDir]:
    """Returns the folders of this host's nodes that have a live lease in the settings' Redis."""
    from pipeline.broker.overview import get_overview
    from procs.runtime.node import connect

    with contextlib.suppress(LogmqError), contextlib.closing(connect(settings)) as broker:
        pids = {name: info.pid for name, info in get_overview(broker).live_nodes().items()}
        return list(by_name(pids).values())
    return []


def by_name(pids: Mapping[str, int]) -> dict[str, StateDir]:
    """Takes each node's pid by name, and returns the folders of the nodes that run on this host."""
    found = {}
    for name, pid in pids.items():
        with contextlib.suppress(OSError):
            if _is_supervisor(process := Path(f"/proc/{pid}")):
                for state in _folders_of(process):
                    if state.known_node_name() == name:
                        found[name] = state
    return found


def is_same_file(recorded: str | None, file: Path) -> bool:
    return recorded is not None and os.path.realpath(recorded) == os.path.realpath(file)


def _is_supervisor(process: Path) -> bool:
    return (process / "cmdline").read_bytes().startswith(_TITLE)


def _folders_of(process: Path) -> Iterator[StateDir]:
    """Yields a supervisor's state folder, which it finds by the lock file that is held open."""
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if (path := descriptor.readlink()) == (state := StateDir.at(path.parent)).lock:
                yield state
