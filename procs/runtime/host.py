"""Reads this host's limits, and tunes the process's file table and memory allocator."""

import ctypes
import fcntl
import os
import resource

from pipeline.settings.sizing import Host

_FILE_TABLE_SIZE = 8192
_MAX_OPEN_FILES = 65536
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def this_host() -> Host:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return Host(len(os.sched_getaffinity(0)), min(hard, _MAX_OPEN_FILES))


def raise_file_limit() -> None:
    """Raises the soft limit on open files. The usual 1,024 is too few for even one sink."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (this_host().open_files, hard))


def grow_file_table(open_file: int) -> None:
    """Grows the table of file descriptors in advance, by duplicating one to a high number.

    Once a process has threads, Linux stalls it for tens of ms whenever the table doubles.
    """
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(fcntl.fcntl(open_file, fcntl.F_DUPFD, min(limit, _FILE_TABLE_SIZE) - 1))


def keep_freed_memory() -> None:
    """Stops glibc from returning each batch's memory to the kernel, only to fault it in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # Only glibc has mallopt.
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            mallopt(threshold, 16 * 2**20)
