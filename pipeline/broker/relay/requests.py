"""What a source asks of Redis."""

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.replication import ReplicatedRequest, Replication
from pipeline.broker.script import Done, Fields, Request, Script
from pipeline.entry.credentials import strip
from pipeline.flow.relay import Receipt
from pipeline.flow.replicas import Replicas


class Relayed(Fields):
    ids: list[str]


class RelayMessages(Request):
    bodies: list[bytes]

    def run(self, broker: Broker) -> Relayed:
        return _RELAY.run(broker, Fields(), [strip(body) for body in self.bodies])


class AcceptLostWrites(Request):
    def run(self, broker: Broker) -> Done:
        broker.caller.accept_loss()
        return Done()


class Question(Fields):
    # The source has acted on these receipts, so Redis can delete them.
    handled_ids: list[str]
    # The source wants to know whether Redis has lost these copies.
    checked_ids: list[str]
    # The source wants to ack these messages early, since it has held them for too long.
    overdue_ids: list[str]
    max_waiting_bytes: str
    # The other partitions have so many bytes that count toward that bound.
    bytes_elsewhere: str
    can_reject: bool
    last_overdue_id: str | None = None


class Answer(Fields):
    waiting_bytes: int = 0
    dead_bytes: int = 0
    # The source must pause, since it is past its bound and cannot reject.
    is_full: bool = False
    # The source must also pause while no node has read a message that it acked early.
    has_unread: bool = False
    receipts: dict[str, Receipt] = {}
    lost_ids: list[str] = []
    early_ack_ids: list[str] = []


class Collected(Struct):
    answer: Answer
    replicas: Replicas | None


class CollectReceipts(ReplicatedRequest):
    question: Question

    def run(self, replication: Replication) -> Collected:
        answer = _COLLECT.run(replication.broker, self.question)
        if not replication.has_caught_up():
            # A failover could still undo these. They stay in Redis, and come again next time.
            answer.receipts = {}
            answer.early_ack_ids = []
        return Collected(answer, replication.replicas)


_RELAY = Script("broker.relay.relay", Fields, Relayed, "adds", once=True)
_COLLECT = Script("broker.relay.collect", Question, Answer)
