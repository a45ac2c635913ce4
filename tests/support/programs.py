"""The programs that tests run beside logmq."""

import os
import shutil
from pathlib import Path

import pytest

_FOLDERS = ["/usr/sbin", *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
_FIRST = "/usr/lib/rabbitmq/bin"  # The one on PATH is a wrapper for the system's own service.


def need(program):
    """Returns its path. Without it, the test is skipped."""
    found = shutil.which(program, path=os.pathsep.join([_FIRST, os.environ["PATH"], *_FOLDERS]))
    return found or pytest.skip(f"{program} is not installed; `make test-programs` installs it")
