"""Acks, nacks and dead-letters for the collector."""

from pipeline.broker.connection import Broker
from pipeline.flow.fanin import Settlement

# Redis serves nobody else while a script runs, and a dead letter copies its whole body.
_ACKS_PER_CALL, _PASSES_PER_CALL, _REJECTIONS_PER_CALL = 2000, 500, 50


def settle(broker: Broker, settlement: Settlement) -> tuple[int, dict[str, str]]:
    """Returns how many entries were acked as done, and by ticket the reason of each dead letter.

    Calling it again with the same settlement changes nothing.
    """
    acks, passes, rejections = settlement.acks, settlement.passes, settlement.rejections
    acked = 0
    letters: dict[str, str] = {}
    while acks or passes or rejections:
        count, rows = broker.run(
            "stream/settle",
            {
                "tickets": [ticket for ticket, _ in acks[:_ACKS_PER_CALL]],
                "keys": [key for _, key in acks[:_ACKS_PER_CALL]],
                "passes": passes[:_PASSES_PER_CALL],
                "rejections": rejections[:_REJECTIONS_PER_CALL],
                "dedup_ttl": round(broker.settings.dedup_ttl * 1000),
            },
        )
        acked += count
        letters |= {ticket.decode(): reason.decode() for ticket, reason in rows}
        acks, passes = acks[_ACKS_PER_CALL:], passes[_PASSES_PER_CALL:]
        rejections = rejections[_REJECTIONS_PER_CALL:]
    return acked, letters
