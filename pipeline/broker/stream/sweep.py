"""Removes acked entries that were kept for other groups, once those have finished them."""

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script


class _Args(Fields):
    rank: int


class _Reply(Fields):
    next_rank: int | None = None


_SWEEP = Script("stream/sweep.lua", _Args, _Reply)


def sweep(broker: Broker, rank: int) -> int | None:
    """One step, from this rank among the kept. Returns the next rank, or None at the end."""
    return _SWEEP.run(broker, _Args(rank)).next_rank
