"""Keeps several nodes' judging in the stream's order. unjudged.lua has what it rests on."""

from collections.abc import Callable, Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.script import Fields, Script
from pipeline.common.groups import in_groups
from pipeline.entry.malformed import identify
from pipeline.entry.parsing import Entry, entry_key
from pipeline.entry.times import message_order

_BODIES_AT_ONCE = 50


class _TurnArgs(Fields):
    first: str
    order_wait_ms: int


class Turn(Fields):
    before: str | None = None  # the message that it may not pass, if any
    passed_over: str | None = None  # a node that has just been waited for too long

    def admits(self, entries: Sequence[Entry]) -> int:
        """How many of these, from the first."""
        if self.before is None:
            return len(entries)
        bound = message_order(self.before)
        later = (n for n, entry in enumerate(entries) if message_order(entry.message_id) > bound)
        return next(later, len(entries))


class _JudgedArgs(Fields):
    owner: str
    keys: dict[str, str]  # of the records, by message id


_TURN = Script("nodes/turn.lua", _TurnArgs, Turn)
_DROP_JUDGED = Script("nodes/drop_judged.lua", _JudgedArgs, Fields)


def ask_turn(broker: Broker, first_id: str) -> Turn:
    """`first_id` is of the next entry that the caller would judge."""
    return _TURN.run(broker, _TurnArgs(first_id, round(broker.settings.order_wait * 1000)))


def drop_judged(
    broker: Broker, owner: str, ids: Sequence[str], between: Callable[[], None]
) -> None:
    """A new peer starts with all that it has pending, though some only wait for a sink."""
    for group in in_groups(ids, _BODIES_AT_ONCE):
        with broker.commands() as client, client.pipeline(transaction=False) as pipe:
            for id_ in group:
                pipe.xrange(broker.settings.stream, id_, id_)
            found = [message for page in pipe.execute() for message in page]
        named = {id_.decode(): identify(fields.get(b"body", b"")) for id_, fields in found}
        keys = {
            id_: entry_key(n["tenant_id"], n["attempt_id"])
            for id_, n in named.items()
            if {"tenant_id", "attempt_id"} <= n.keys()
        }
        _DROP_JUDGED.run(broker, _JudgedArgs(owner, keys))
        between()
