"""What this host has to offer."""

import fcntl
import os
import resource

from pipeline.settings.sizing import Host

_USUAL_OPEN_FILES, _MOST_OPEN_FILES = 8192, 65536


def this_host() -> Host:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return Host(len(os.sched_getaffinity(0)), min(hard, _MOST_OPEN_FILES))


def raise_file_limit() -> None:
    """The usual soft limit, 1,024, is less than one sink's connections."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (this_host().open_files, hard))


def grow_file_table(open_file: int) -> None:
    """Once a process has threads, Linux stalls it for tens of ms whenever the table doubles."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(fcntl.fcntl(open_file, fcntl.F_DUPFD, min(limit, _USUAL_OPEN_FILES) - 1))
