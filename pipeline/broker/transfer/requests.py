"""Queues entries for their partitions, and carries rows from one stream to another."""

from collections.abc import Iterable, Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.each_stream import try_each
from pipeline.broker.replication import ReplicatedRequest, Replication
from pipeline.broker.script import Done, Fields, Script
from pipeline.entry.malformed import as_body
from pipeline.entry.parsing import Entry
from pipeline.entry.partition import MAIN


class _PassOn(Fields):
    ids: list[str]
    targets: list[int]
    taken_ms: list[str]


def pass_on(broker: Broker, entries: Sequence[Entry], targets: list[int]) -> None:
    """Takes entries off this stream, and queues each for the partition in `targets`."""
    # The time at which the broker took an entry only caps its `order_ns`, so this one does as well.
    taken_ms = [str(entry.order_ns // 10**6) for entry in entries]
    args = _PassOn([entry.message_id for entry in entries], targets, taken_ms)
    _PASS_ON.run(broker, args, list(map(as_body, entries)))


class _Take(Fields):
    target: int
    # The target has refused the page with the first token, since it has had the second.
    refused_token: str | None = None
    later_than: str | None = None


class _Page(Fields):
    token: str = ""
    ids: list[str] = []
    kinds: list[str] = []


class _Apply(Fields):
    source: int
    token: str
    kinds: list[str]


class _Applied(Fields):
    later_token: str | None = None


class _Finish(Fields):
    target: int
    token: str
    ids: list[str]


class Transferred(Fields):
    has_more: bool


class Transfer(ReplicatedRequest):
    """Carries one page of rows. Each step waits for the replicas, so no failover undoes half."""

    source: int
    target: int

    def run(self, replication: Replication) -> Transferred:
        source = replication.at(self.source)
        target = replication.at(self.target)
        take = _Take(self.target)
        while True:
            page, bodies = _TAKE.run_for_bodies(source.broker, take)
            if not page.ids:
                return Transferred(has_more=False)
            source.confirm(needs_one=False)
            # On one server a move takes no room. But a cluster's server must not be overfilled.
            is_adding = target.broker.is_cluster and "message" in page.kinds
            script = _APPLY_IF_ROOM if is_adding else _APPLY
            applied = script.run(target.broker, _Apply(self.source, page.token, page.kinds), bodies)
            if applied.later_token is None:
                target.confirm(needs_one=False)
                return _FINISH.run(source.broker, _Finish(self.target, page.token, page.ids))
            take = _Take(self.target, page.token, applied.later_token)


def transfer_now(replication: Replication, source: int, target: int) -> None:
    """Carries the rows that are queued. A command does this, so as not to wait for a node."""
    while Transfer(source, target).run(replication).has_more:
        pass


def transfer_all(brokers: Iterable[Broker]) -> None:
    """Carries all the rows that these streams have queued."""
    for broker in brokers:
        replication = Replication(broker)
        for target in _targets_of(broker):
            transfer_now(replication, broker.partition, target)


def send_to_partitions(main: Broker) -> None:
    """Carries the main stream's rows. A node does that later for a partition that is down."""
    if main.settings.partitions > 1:
        replication = Replication(main)
        targets = map(main.at, _targets_of(main))
        try_each(targets, lambda target: transfer_now(replication, MAIN, target.partition))


def _targets_of(broker: Broker) -> list[int]:
    with broker.commands() as client:
        return sorted(map(int, client.smembers(f"{broker.prefix}transfer_targets")))


_PASS_ON = Script("broker.transfer.pass_on", _PassOn, Done)
_TAKE = Script("broker.transfer.take", _Take, _Page)
_APPLY = Script("broker.transfer.apply", _Apply, _Applied)
_APPLY_IF_ROOM = Script("broker.transfer.apply", _Apply, _Applied, "adds")
_FINISH = Script("broker.transfer.finish", _Finish, Transferred)
