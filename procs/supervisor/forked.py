"""Runs a check in a short-lived child, so that the supervisor never loads what the check needs.

Every stage would inherit that library. And some, such as gRPC, hang in a process that is forked.
"""

import os
import traceback
from collections.abc import Callable
from typing import NoReturn

from pipeline.errors import LogmqError, OutageError, SettingsError
from procs.runtime.child import die_with
from procs.supervisor.process import describe_exit

_ERRORS = {kind.exit_code: kind for kind in (LogmqError, OutageError, SettingsError)}


def check_in_child(name: str, check: Callable[[], object]) -> str:
    """Returns the result of `check` as text, or raises its error. It must have a timeout."""
    reader, writer = os.pipe()
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        _run(check, writer, parent)
    os.close(writer)
    with os.fdopen(reader, encoding="utf-8") as pipe:
        text = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code:
        text = text or f"cannot check {name}: the process {describe_exit(code)}"
        raise _ERRORS.get(code, OutageError)(text)
    return text


def _run(check: Callable[[], object], writer: int, parent: int) -> NoReturn:
    code = 1
    try:
        die_with(parent)
        try:
            text = str(check())
            code = 0
        except LogmqError as error:
            text = str(error)
            code = error.exit_code
        os.write(writer, text.encode(errors="backslashreplace"))
    except BaseException:
        code = 1
        traceback.print_exc()
    finally:
        os._exit(code)
