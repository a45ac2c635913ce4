"""Acks, nacks and dead-letters for the collector."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.broker.stream.dead_letters import body_to_keep
from pipeline.broker.stream.fetch import MessageFields, fetch
from pipeline.entry.malformed import key_of
from pipeline.flow.fanin import Pass, Settlement
from pipeline.flow.work import Ack, DeliveryTag, Rejection

T = TypeVar("T")

# Redis serves nobody else while a script runs.
_ACKS_PER_CALL = 2000
_PASSES_PER_CALL = 500


class Retrying(Protocol):
    def __call__(self, call: Callable[[], T], /) -> T:
        """Repeats the call until Redis answers it."""


class _Prepared(Fields):
    body: int | None = None  # its number among the bodies, from 1; None if the message is gone
    key: str | None = None  # of the record that it may have


class _Args(Fields):
    dedup_ms: int
    has_lines: bool
    acked_ids: list[str]  # of first passes; as two columns, since nearly every entry ends so
    acked_keys: list[str]
    acked_retries: list[DeliveryTag]
    passes: Sequence[Pass]
    rejections: Sequence[Rejection]
    letters: dict[str, _Prepared] = {}  # by message id


class NewLetter(Fields):
    tag: DeliveryTag
    reason: str


class Settled(Fields):
    acked: int = 0  # as done
    letters: list[NewLetter] = []
    woken: dict[str, bool] = {}  # the ordered sinks at which an alert's turn has come


class _Reply(Settled):
    unprepared: list[DeliveryTag] = []  # of the passes that end in a dead letter


_SETTLE = Script("stream/settle.lua", _Args, _Reply, once=True)


def settle(
    broker: Broker,
    settlement: Settlement,
    *,
    has_lines: bool = False,
    retrying: Retrying = lambda call: call(),
) -> Settled:
    """Calling it again with the same settlement changes nothing.

    `has_lines` says that some sink is ordered, so that an ack may end an entry's turn. Each call to
    Redis is retried by itself, so that the result is whole after a lost reply.
    """
    total = Settled()
    unprepared = set[DeliveryTag]()

    def run(args: _Args, bodies: Sequence[bytes] = ()) -> None:
        reply = retrying(partial(_SETTLE.run, broker, args, bodies))
        total.acked += reply.acked
        total.letters += reply.letters
        total.woken |= reply.woken
        unprepared.update(reply.unprepared)

    head = (broker.settings.dedup_ms, has_lines)
    acks = settlement.acks
    passes = settlement.passes
    while acks or passes:
        ids, keys, retries = _as_columns(acks[:_ACKS_PER_CALL])
        run(_Args(*head, ids, keys, retries, passes[:_PASSES_PER_CALL], []))
        acks = acks[_ACKS_PER_CALL:]
        passes = passes[_PASSES_PER_CALL:]

    given_up = {p.tag.message_id: p for p in settlement.passes if p.tag in unprepared}
    rejected = {rejection.message_id: rejection for rejection in settlement.rejections}
    ids = [*given_up, *rejected]
    while ids:
        page = retrying(partial(fetch, broker, ids))
        passes = [given_up[id_] for id_ in page if id_ in given_up]
        rejections = [rejected[id_] for id_ in page if id_ in rejected]
        letters, bodies = _prepare(page)
        run(_Args(*head, [], [], [], passes, rejections, letters), bodies)
        ids = ids[len(page) :]
    return total


def _as_columns(acks: list[Ack]) -> tuple[list[str], list[str], list[DeliveryTag]]:
    retries = [ack.tag for ack in acks if ack.tag.is_retry]
    first = [ack for ack in acks if not ack.tag.is_retry] if retries else acks
    return [ack.tag.message_id for ack in first], [ack.key for ack in first], retries


def _prepare(page: dict[str, MessageFields]) -> tuple[dict[str, _Prepared], list[bytes]]:
    letters = dict.fromkeys(page, _Prepared())
    bodies = []
    for id_, fields in page.items():
        if fields:
            bodies.append(body_to_keep(fields))
            letters[id_] = _Prepared(len(bodies), key_of(bodies[-1]))
    return letters, bodies
