"""Takes parked entries from a sink's queue, and puts back those that a node has lost."""

from msgspec import Struct

from pipeline.broker.connection import Broker
from pipeline.broker.script import Done, Fields, Request, Script
from pipeline.flow import NEVER
from pipeline.flow.record import Record
from pipeline.flow.retry_window import Wanted
from pipeline.flow.work import DeliveryTag, Retry


class TakenRetries(Struct):
    sink: str
    retries: list[Retry]
    # Someone has deleted these entries from the stream.
    trimmed: list[DeliveryTag]
    next_due_in: float


class TakeRetries(Request):
    sink: str
    # This goes into the delivery tags, to tell this retry of an entry from its earlier ones.
    serial: str
    wanted: Wanted
    # The entries of a sink that no node has any more wait for no backoff and no earlier alert.
    takes_all: bool = False
    has_digests: bool = False

    def run(self, broker: Broker) -> TakenRetries:
        reply, bodies = _TAKE.run_for_bodies(broker, self)
        retries = [
            Retry(found.tag, body, found.record, self.wanted.is_probe, found.is_for_digest)
            for found, body in zip(reply.retries, bodies, strict=True)
        ]
        next_due_in = NEVER if reply.next_due_in_ms is None else reply.next_due_in_ms / 1000
        return TakenRetries(self.sink, retries, reply.trimmed, next_due_in)


class RequeueRetries(Request):
    """Requeues the retries that Redis gave to this node, except those that the node holds."""

    held: list[DeliveryTag]

    def run(self, broker: Broker) -> Done:
        return _REQUEUE.run(broker, self)


class _Found(Fields):
    tag: DeliveryTag
    record: Record
    is_for_digest: bool = False


class _TakeReply(Fields):
    retries: list[_Found] = []
    trimmed: list[DeliveryTag] = []
    next_due_in_ms: int | None = None


_TAKE = Script("broker.parking.take", TakeRetries, _TakeReply)
_REQUEUE = Script("broker.parking.requeue", RequeueRetries, Done)
