"""The control frames between the supervisor and a child: orders one way, heartbeats the other."""

from enum import Enum
from typing import TypeVar

import msgpack
import msgspec

from pipeline.telemetry.model import Heartbeat

LONGEST = 2**18


class Order(Enum):
    DRAIN = "drain"  # take no new work
    STOP = "stop"  # and nothing more will come from upstream
    RELOAD = "reload"  # to a server: read the certificates again
    PAUSE = "pause"  # to the source: take no messages
    RESUME = "resume"


Frame = TypeVar("Frame", Order, Heartbeat)


def encode(frame: Order | Heartbeat) -> bytes:
    # An error may quote a file name that is not UTF-8.
    return msgpack.packb(msgspec.to_builtins(frame), unicode_errors="backslashreplace")


def decode(data: bytes, kind: type[Frame]) -> Frame:
    return msgspec.convert(msgpack.unpackb(data), kind)
