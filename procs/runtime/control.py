"""Encodes the supervisor's commands to a child, and the child's heartbeats."""

from typing import TypeVar

import msgpack
import msgspec

from pipeline.stages.core import Command
from pipeline.telemetry.model import Heartbeat

MAX_BYTES = 2**18

T = TypeVar("T", Command, Heartbeat)


def encode(message: Command | Heartbeat) -> bytes:
    # An error may quote a file name that is not UTF-8.
    return msgpack.packb(msgspec.to_builtins(message), unicode_errors="backslashreplace")


def decode(data: bytes, kind: type[T]) -> T:
    return msgspec.convert(msgpack.unpackb(data), kind)
