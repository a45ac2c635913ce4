"""A sink's queue of parked entries: pending in the stream, and waiting for that sink."""

import secrets
from collections.abc import Iterable

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.flow import NEVER
from pipeline.flow.parked import Taken, Wanted
from pipeline.flow.record import Record
from pipeline.flow.work import DeliveryTag, Retry


class _TakeArgs(Fields):
    sink: str
    serial: str
    wanted: Wanted
    ignore_backoff: bool


class _Row(Fields):
    tag: DeliveryTag
    record: Record


class _TakeReply(Fields):
    rows: list[_Row] = []  # one for each body
    trimmed: list[DeliveryTag] = []
    next_due_ms: int | None = None


class _PutBackArgs(Fields):
    held: list[DeliveryTag]


_TAKE = Script("stream/take.lua", _TakeArgs, _TakeReply)
_PUT_BACK = Script("stream/put_back.lua", _PutBackArgs, Fields)


class ParkedEntries:
    def __init__(self, broker: Broker, sink: str, *, ignore_backoff: bool = False) -> None:
        self._broker = broker
        self._sink = sink
        self._ignore_backoff = ignore_backoff

    def take(self, wanted: Wanted) -> Taken[DeliveryTag, Retry | None]:
        """None stands for an entry that someone removed from the stream."""
        args = _TakeArgs(self._sink, secrets.token_hex(4), wanted, self._ignore_backoff)
        reply, bodies = _TAKE.run_for_bodies(self._broker, args)
        retries: dict[DeliveryTag, Retry | None] = dict.fromkeys(reply.trimmed)
        for row, body in zip(reply.rows, bodies, strict=True):
            retries[row.tag] = Retry(row.tag, body, row.record, wanted.probe)
        sizes = {tag: len(retry.body) if retry else 0 for tag, retry in retries.items()}
        due_in = NEVER if reply.next_due_ms is None else reply.next_due_ms / 1000
        return Taken(retries, sizes, due_in)


def put_back_all_but(broker: Broker, held: Iterable[DeliveryTag]) -> None:
    """Returns to their queues the retries that this node took but does not hold."""
    _PUT_BACK.run(broker, _PutBackArgs(list(held)))
