"""Looks after the streams of partitions that are no more, to which senders may still add."""

from collections.abc import Iterator

from pipeline.broker.connection import Broker
from pipeline.broker.housekeeping import Sweep
from pipeline.broker.layout.moving import Mover
from pipeline.broker.layout.names import is_another_services
from pipeline.broker.overview import get_overview
from pipeline.broker.replication import ReplicatedRequest, Replication
from pipeline.broker.script import Done
from pipeline.broker.transfer.requests import transfer_all


def former_partitions(main: Broker) -> list[Broker]:
    streams = map(main.at, get_overview(main).former_numbers)
    return [stream for stream in streams if not is_another_services(stream)]


def empty(former: Broker) -> Iterator[None]:
    """Moves its messages to the partitions that there now are, and yields after each step."""
    transfer_all([former])
    if oldest_id := get_overview(former).oldest_id:
        yield from Mover(former).move_messages(oldest_id)
    rank: int | None = 0
    while rank is not None:
        rank = Sweep(rank).run(former).next_rank
        yield None


class EmptyFormerPartition(ReplicatedRequest):
    partition: int

    def run(self, replication: Replication) -> Done:
        former = replication.broker.at(self.partition)
        if not is_another_services(former):
            for _ in empty(former):
                pass
        return Done()
