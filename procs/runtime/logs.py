"""Writes structured logs to stdout, without splitting another writer's lines."""

import json
import os
import select
import threading
import time
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from pipeline.common.shared_output import SharedOutput
from pipeline.common.text import printable
from pipeline.flow import NEVER

Logger = FilteringBoundLogger

_STDOUT = 1
_CLEAR_LINE = "\r\x1b[K"  # This erases a progress display before a log line is printed.
_WRITE_TIMEOUT = 0.15  # This is longer than another writer usually holds the lock on stdout.
_MAX_HELD_BYTES = 2**20


class _Stdout:
    """Holds lines in memory while stdout is locked or full.

    A long event or a slow reader then does not make this process look hung. Logging blocks only
    when more than _MAX_HELD_BYTES are waiting.
    """

    def __init__(self) -> None:
        self._held = bytearray()
        self._lock = threading.Lock()
        # Until the next flush, all lines together may wait this long for stdout.
        self._time_left = _WRITE_TIMEOUT
        # The parent writes the lines that are held at a fork, so the child drops them.
        os.register_at_fork(after_in_child=self._held.clear)

    def write(self, line: str) -> None:
        with self._lock:
            is_first = not self._held
            began = time.monotonic()
            self._held += f"{line}\n".encode(errors="backslashreplace")
            if len(self._held) > _MAX_HELD_BYTES:
                self._write_held(NEVER)
            elif is_first:
                self._write_held(began + self._time_left)
                self._time_left -= time.monotonic() - began

    debug = write
    info = write
    warning = write
    error = write

    def flush(self, timeout: float) -> None:
        with self._lock:
            self._time_left = _WRITE_TIMEOUT
            if self._held:
                self._write_held(time.monotonic() + timeout)

    def _write_held(self, give_up_at: float) -> None:
        lines = bytes(self._held)
        try:
            done = SharedOutput(_STDOUT).write(lines, lambda: time.monotonic() >= give_up_at)
        except OSError:  # A reader that has gone away must not stop the service.
            done = len(lines)
        del self._held[:done]


_stdout = _Stdout()


def flush_logs(timeout: float = _WRITE_TIMEOUT) -> None:
    """Writes the lines that are held. Each process calls this regularly, and before it ends."""
    _stdout.flush(timeout)


def make_logger(role: str, level: str) -> Logger:
    logger: Logger = structlog.wrap_logger(
        _stdout,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        processors=[
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            _as_text if os.isatty(_STDOUT) else _as_json,
        ],
    ).bind(role=role, pid=os.getpid())
    return logger


def _as_json(_logger: object, _method: str, event: EventDict) -> str:
    """Renders a line of JSON, and cuts the middle out of long values.

    The line stays under PIPE_BUF, so that it is one write that cannot block half way.
    """
    fields = {key: event[key] for key in ("timestamp", "level", "event")} | dict(event)
    while len(line := json.dumps(fields, separators=(",", ":"), default=str)) >= select.PIPE_BUF:
        key = max(fields, key=lambda name: len(json.dumps(fields[name], default=str)))
        text = str(fields[key])
        keep = len(text) // 3
        fields[key] = f"{text[:keep]}...{text[-keep:]}"
    return line


def _as_text(logger: Any, method: str, event: EventDict) -> str:
    trace = event.pop("exception", None)
    fields = {key: printable(str(value)) for key, value in event.items()}
    line = structlog.dev.ConsoleRenderer(pad_event_to=20, sort_keys=False)(logger, method, fields)
    return _CLEAR_LINE + line + (f"\n{trace}" if trace else "")


class Summariser:
    """Logs a repeating warning in full a few times, and then once a period with a count."""

    PERIOD = 10.0
    VERBATIM = 3

    def __init__(self, log: Logger) -> None:
        self._log = log
        self._seen: dict[tuple[str, str], int] = {}
        self._held: dict[tuple[str, str], tuple[int, dict[str, object]]] = {}
        self._period_ends = time.monotonic() + self.PERIOD

    def warning(self, event: str, count: int = 1, /, **fields: object) -> None:
        key = (event, str(fields.get("sink", "")))
        self._seen[key] = self._seen.get(key, 0) + 1
        if self._seen[key] <= self.VERBATIM:
            self._log.warning(event, count=count, **fields)
        else:
            self._held[key] = (self._held.get(key, (0, {}))[0] + count, fields)

    def flush(self, now: float = float("inf")) -> None:
        if now < self._period_ends:
            return
        for (event, _), (count, latest) in self._held.items():
            self._log.warning(event, count=count, summary=True, **latest)
        # A warning that is still repeating stays summarised.
        self._seen = dict.fromkeys(self._held, self.VERBATIM)
        self._held = {}
        self._period_ends = now + self.PERIOD
