"""What this host has to offer."""

import ctypes
import fcntl
import os
import resource

from pipeline.settings.sizing import Host

_USUAL_OPEN_FILES = 8192
_MOST_OPEN_FILES = 65536
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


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


def keep_freed_memory() -> None:
    """Or glibc gives a batch's memory back to the kernel, and faults it in again for the next."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # Only glibc has it.
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            mallopt(threshold, 16 * 2**20)
