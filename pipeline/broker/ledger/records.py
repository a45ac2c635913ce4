"""One entry's record, for `trace`."""

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.flow.record import Record


class _Args(Fields):
    key: str


class Inspection(Fields):
    record: Record
    waits: dict[str, int]  # by sink, the ms until the next try
    ttl: int  # in ms; negative until the entry is acked


class _Reply(Fields):
    found: Inspection | None = None


_INSPECT = Script("ledger/inspect.lua", _Args, _Reply, "reads")


def inspect(broker: Broker, key: str) -> Inspection | None:
    return _INSPECT.run(broker, _Args(key)).found
