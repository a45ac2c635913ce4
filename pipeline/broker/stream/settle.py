"""Acks, nacks and dead-letters for the collector."""

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.flow.fanin import Pass, Settlement
from pipeline.flow.work import Rejection, Ticket

# Redis serves nobody else while a script runs, and a dead letter copies its whole body.
_ACKS_PER_CALL, _PASSES_PER_CALL, _REJECTIONS_PER_CALL = 2000, 500, 50


class _Args(Fields):
    dedup_ms: int
    acked_ids: list[str]  # of first passes; as two columns, since nearly every entry ends so
    acked_keys: list[str]
    acked_retries: list[Ticket]
    passes: list[Pass]
    rejections: list[Rejection]
    has_lines: bool


class NewLetter(Fields):
    ticket: Ticket
    reason: str


class Settled(Fields):
    acked: int = 0  # as done
    letters: list[NewLetter] = []
    woken: dict[str, bool] = {}  # the ordered sinks at which an alert's turn has come


_SETTLE = Script("stream/settle.lua", _Args, Settled)


def settle(broker: Broker, settlement: Settlement, *, has_lines: bool = False) -> Settled:
    """Calling it again with the same settlement changes nothing.

    `has_lines` says that some sink is ordered, so that an ack may end an entry's turn.
    """
    acks, passes, rejections = settlement.acks, settlement.passes, settlement.rejections
    total = Settled()
    while acks or passes or rejections:
        part = acks[:_ACKS_PER_CALL]
        retries = [ack.ticket for ack in part if ack.ticket.is_retry]
        first = [ack for ack in part if not ack.ticket.is_retry] if retries else part
        args = _Args(
            broker.settings.dedup_ms,
            [ack.ticket.message_id for ack in first],
            [ack.key for ack in first],
            retries,
            passes[:_PASSES_PER_CALL],
            rejections[:_REJECTIONS_PER_CALL],
            has_lines,
        )
        reply = _SETTLE.run(broker, args)
        total.acked += reply.acked
        total.letters += reply.letters
        total.woken |= reply.woken
        acks, passes = acks[_ACKS_PER_CALL:], passes[_PASSES_PER_CALL:]
        rejections = rejections[_REJECTIONS_PER_CALL:]
    return total
