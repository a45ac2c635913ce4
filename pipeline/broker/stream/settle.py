"""Acks, parks and dead-letters entries. Running a request twice changes nothing more."""

from msgspec.structs import replace

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Request, Script
from pipeline.broker.stream.dead_letters import body_to_keep
from pipeline.broker.stream.fetch import MessageFields
from pipeline.entry.malformed import key_of
from pipeline.flow.fanin import Update
from pipeline.flow.work import DeliveryTag, Rejection


class NewDeadLetter(Fields):
    tag: DeliveryTag
    reason: str


class Settled(Fields):
    acked: int = 0
    dead_letters: list[NewDeadLetter] = []
    # This is the set of ordered sinks that can now be sent a destination's next alert.
    unblocked_sinks: dict[str, bool] = {}
    # These updates end in a dead letter. They were not applied, and need `SettleDeadLetters`.
    needs_body: list[DeliveryTag] = []


class _Prepared(Fields):
    # This counts from 1 among the bodies. It is None if the message has been deleted.
    body_number: int | None = None
    key: str | None = None


class Settle(Request):
    dedup_ms: int
    has_ordered_sinks: bool
    # Nearly every entry is acked after its first read, so those go as two plain columns.
    acked_ids: list[str] = []
    acked_keys: list[str] = []
    acked_retries: list[DeliveryTag] = []
    updates: list[Update] = []
    rejections: list[Rejection] = []
    dead_letters: dict[str, _Prepared] = {}

    def run(self, broker: Broker) -> Settled:
        return _SETTLE.run(broker, self)


class SettleDeadLetters(Request):
    """Settles updates and rejections that end in dead letters, given their messages."""

    settle: Settle
    fields_by_id: dict[str, MessageFields]

    def run(self, broker: Broker) -> Settled:
        prepared = dict.fromkeys(self.fields_by_id, _Prepared())
        bodies = []
        for id_, fields in self.fields_by_id.items():
            if fields:
                bodies.append(body_to_keep(fields))
                prepared[id_] = _Prepared(body_number=len(bodies), key=key_of(bodies[-1]))
        return _SETTLE.run(broker, replace(self.settle, dead_letters=prepared), bodies)


_SETTLE = Script("broker.stream.settle", Settle, Settled, once=True)
