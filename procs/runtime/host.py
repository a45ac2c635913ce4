"""What this host has to offer."""

import os
import resource

from pipeline.settings.sizing import Host

_MOST_OPEN_FILES = 65536


def this_host() -> Host:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    return Host(len(os.sched_getaffinity(0)), min(hard, _MOST_OPEN_FILES))


def raise_file_limit() -> None:
    """The usual soft limit, 1,024, is less than one sink's connections."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (this_host().open_files, hard))
