"""Deletes from Redis what is no longer needed, a page at a time."""

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Request, Script


class Swept(Fields):
    # This is None after the last page.
    next_rank: int | None = None


class Sweep(Request):
    """Deletes acked messages that were kept for other groups, once those have finished them."""

    rank: int

    def run(self, broker: Broker) -> Swept:
        return _SWEEP.run(broker, self)


class Forgotten(Fields):
    cursor: str


class ForgetStreaks(Request):
    """Deletes the streaks of destinations that have had no attempt for 30 days."""

    cursor: str

    def run(self, broker: Broker) -> Forgotten:
        return _FORGET.run(broker, self)


_SWEEP = Script("broker.stream.sweep", Sweep, Swept)
_FORGET = Script("broker.health.forget", ForgetStreaks, Forgotten)
