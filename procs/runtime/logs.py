"""Structured logs on stdout: one write per line, so that processes never interleave."""

import contextlib
import json
import os
import select
import time
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from pipeline.common.text import printable

Logger = FilteringBoundLogger

_STDOUT = 1
_CLEAR_LINE = "\r\x1b[K"  # of a progress display


class _Stdout:
    def write(self, line: str) -> None:
        # A reader that has gone away must not stop the service.
        with contextlib.suppress(OSError):
            os.write(_STDOUT, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = write


def make_logger(role: str, level: str) -> Logger:
    logger: Logger = structlog.wrap_logger(
        _Stdout(),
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
    """A pipe keeps a write whole only up to PIPE_BUF, so long values lose their middles."""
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
    """Logs the first few of a repeating warning, then one line a period with their count."""

    PERIOD, VERBATIM = 10.0, 3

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
        self._held, self._period_ends = {}, now + self.PERIOD
