"""Enablings and disablings that wait for a node to log them."""

from typing import Literal

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Request, Script


class Change(Fields):
    id: str
    # This is the tenant and the destination.
    subject: str
    what: Literal["enabled", "disabled"]
    by: str


class TakenChanges(Fields):
    changes: list[Change] = []


class TakeChanges(Request):
    def run(self, broker: Broker) -> TakenChanges:
        return _TAKE.run(broker, self)


_TAKE = Script("broker.health.take_changes", TakeChanges, TakenChanges, once=True)
