"""Reads one entry's record, for `trace`."""

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.flow.record import Record


class _Inspect(Fields):
    key: str


class Inspection(Fields):
    record: Record
    # By sink, this has the time until the entry's next try.
    next_tries_ms: dict[str, int]
    # This is negative until the entry is acked.
    ttl_ms: int


class _Reply(Fields):
    found: Inspection | None = None


_INSPECT = Script("broker.inspect", _Inspect, _Reply, "reads")


def inspect(broker: Broker, key: str) -> Inspection | None:
    return _INSPECT.run(broker, _Inspect(key=key)).found
