"""Runs a check in a short-lived child, so that the supervisor never loads what the check needs.

Some clients, such as gRPC's, start threads, and then hang in any process that is forked later.
"""

import os
import traceback
from collections.abc import Callable
from typing import NoReturn

from pipeline.errors import OutageError
from procs.runtime.child import die_with
from procs.supervisor.process import describe_exit


def check_in_child(name: str, check: Callable[[], object]) -> None:
    """Waits for `check`, which must have a timeout, and raises its OutageError if there is one."""
    reader, writer = os.pipe()
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        _run(check, writer, parent)
    os.close(writer)
    with os.fdopen(reader, encoding="utf-8") as pipe:
        message = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code:
        raise OutageError(message or f"cannot check {name}: the process {describe_exit(code)}")


def _run(check: Callable[[], object], writer: int, parent: int) -> NoReturn:
    code = 1
    try:
        die_with(parent)
        check()
        code = 0
    except OutageError as error:
        os.write(writer, str(error).encode(errors="backslashreplace"))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
