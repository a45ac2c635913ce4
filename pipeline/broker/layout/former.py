"""Looks after the streams of partitions that are no more, to which senders may still add."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from pipeline.broker.connection import Broker
from pipeline.broker.each_stream import try_each
from pipeline.broker.housekeeping import Sweep
from pipeline.broker.layout.moving import Mover
from pipeline.broker.layout.names import is_another_services
from pipeline.broker.overview import Overview, get_overview
from pipeline.broker.replication import ReplicatedRequest, Replication
from pipeline.broker.script import Done, Fields, Script
from pipeline.broker.transfer.requests import transfer_all
from pipeline.entry.partition import MAIN
from pipeline.errors import OutageError

T = TypeVar("T")


class _Remember(Fields):
    count: int


_REMEMBER = Script("broker.layout.remember_former", _Remember, Done)


def try_each_former(
    main: Broker, overview: Overview, call: Callable[[Broker], T]
) -> dict[int, T | OutageError]:
    """Returns each former partition's result or outage."""
    streams = map(main.at, overview.former_numbers)
    found = try_each(streams, lambda stream: None if is_another_services(stream) else call(stream))
    return {number: result for number, result in found.items() if result is not None}


def empty_former(former: Broker) -> Iterator[None]:
    """Moves its messages to the partitions that there now are, and yields after each step."""
    if is_another_services(former):
        return
    with former.commands() as client:
        is_in_use = client.xlen(former.stream) > 0
    transfer_all([former])
    if is_in_use and (oldest_id := get_overview(former).oldest_id):
        yield from Mover(former).move_messages(oldest_id)
    rank: int | None = 0
    while rank is not None:
        rank = Sweep(rank).run(former).next_rank
        yield None
    if is_in_use:
        _REMEMBER.run(former.at(MAIN), _Remember(former.partition + 1))


class EmptyFormerPartition(ReplicatedRequest):
    partition: int

    def run(self, replication: Replication) -> Done:
        for _ in empty_former(replication.broker.at(self.partition)):
            pass
        return Done()
