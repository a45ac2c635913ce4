"""Adds up the overviews of a service's streams."""

from collections import Counter

from msgspec.structs import replace

from pipeline.broker.connection import Broker
from pipeline.broker.overview import Overview, get_overview
from pipeline.entry.partition import MAIN
from pipeline.entry.times import message_order


def sum_up(overviews: dict[int, Overview]) -> Overview:
    """Returns the main stream's overview, with the partitions' entries counted in."""
    parts = overviews.values()
    oldest_ids = filter(None, (part.oldest_id for part in parts))
    parked = Counter[str]()
    for part in parts:
        parked.update(part.parked)
    return replace(
        overviews[MAIN],
        backlog=sum(part.backlog for part in parts),
        pending=sum(part.pending for part in parts),
        parked=dict(parked),
        oldest_id=min(oldest_ids, key=message_order, default=None),
    )


def whole_overview(broker: Broker) -> Overview:
    return sum_up({each.partition: get_overview(each) for each in broker.streams()})
