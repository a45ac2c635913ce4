"""Keeps a sink's pacing state in memory that its delivery processes share."""

import fcntl
import mmap
import os

import msgspec

from pipeline.flow.pace.rule import Ask, Grant, Pace, Pacer
from pipeline.settings.sizing import Plan

_SIZE = 16384
# The memory holds the length of the encoded state, and then the state.
_LENGTH_BYTES = 2
_decode = msgspec.msgpack.Decoder(Pace).decode
_encode = msgspec.msgpack.Encoder().encode


def make_pacers(plan: Plan) -> dict[str, Pacer]:
    """Returns a pacer for each sink. Call it before the delivery processes are forked."""
    pacers: dict[str, Pacer] = {}
    for name, sink in plan.sinks.items():
        pace = Pace.of(sink.concurrency, sink.settings.rate_limit, len(sink.processes))
        pacers[name] = SharedPace(pace) if len(sink.processes) > 1 else pace
    return pacers


class SharedPace:
    def __init__(self, pace: Pace) -> None:
        self._fd = os.memfd_create("logmq-pace")
        os.ftruncate(self._fd, _SIZE)
        self._memory = mmap.mmap(self._fd, _SIZE)
        self._write(pace)

    def __del__(self) -> None:
        os.close(self._fd)

    def ask(self, ask: Ask, now: float) -> Grant:
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        try:
            size = int.from_bytes(self._memory[:_LENGTH_BYTES])
            pace = _decode(self._memory[_LENGTH_BYTES : _LENGTH_BYTES + size])
            grant = pace.ask(ask, now)
            self._write(pace)
            return grant
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)

    def _write(self, pace: Pace) -> None:
        data = _encode(pace)
        self._memory[: _LENGTH_BYTES + len(data)] = len(data).to_bytes(_LENGTH_BYTES) + data
