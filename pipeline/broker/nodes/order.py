"""Keeps several nodes' judging in the stream's order. unjudged.lua has what it rests on."""

import contextlib
from collections.abc import Callable, Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.ledger.judge import Judge
from pipeline.broker.script import Fields, Script
from pipeline.broker.stream.fetch import fetch
from pipeline.broker.stream.read import as_message
from pipeline.entry.malformed import key_of
from pipeline.entry.parsing import Entry, entry_key, parse
from pipeline.entry.times import message_order
from pipeline.errors import EntryError


class _TurnArgs(Fields):
    first: str
    order_wait_ms: int


class Overdue(Fields):
    """The oldest unjudged entries of all, whose node is not waited for any more."""

    node: str
    ids: list[str]


class Turn(Fields):
    before: str | None = None  # the message that it may not pass, if any
    passed_over: str | None = None  # a node that has just been waited for too long
    overdue: Overdue | None = None

    def admits(self, entries: Sequence[Entry]) -> int:
        """How many of these, from the first."""
        if self.before is None:
            return len(entries)
        bound = message_order(self.before)
        later = (n for n, entry in enumerate(entries) if message_order(entry.message_id) > bound)
        return next(later, len(entries))


class _JudgedArgs(Fields):
    owner: str
    ids: list[str] = []
    keys: dict[str, str] = {}  # of the records, by message id


_TURN = Script("nodes/turn.lua", _TurnArgs, Turn, once=True)
_DROP_JUDGED = Script("nodes/drop_judged.lua", _JudgedArgs, Fields)


def ask_turn(broker: Broker, first_id: str) -> Turn:
    """`first_id` is of the next entry that the caller would judge."""
    return _TURN.run(broker, _TurnArgs(first_id, round(broker.settings.order_wait * 1000)))


def judge_overdue(broker: Broker, judge: Judge, overdue: Overdue, *, lax: bool) -> None:
    """Judges the first page of them. Whoever has them later reads the verdicts back."""
    page = fetch(broker, overdue.ids)
    entries = []
    for id_, fields in page.items():
        if message := as_message(broker, id_, fields):
            with contextlib.suppress(EntryError):  # Its own node makes the dead letter.
                entries.append(parse(message.body, id_, message.taken_ms, lax))
    keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
    judge.judge(entries, keys, for_another=True)
    _DROP_JUDGED.run(broker, _JudgedArgs(overdue.node, ids=list(page)))


def drop_judged(
    broker: Broker, owner: str, ids: Sequence[str], between: Callable[[], None]
) -> None:
    """A new peer starts with all that it has pending, though some only wait for a sink."""
    while ids:
        page = fetch(broker, ids)
        keys = {id_: key for id_, found in page.items() if (key := key_of(found.get(b"body", b"")))}
        ids = ids[len(page) :]
        _DROP_JUDGED.run(broker, _JudgedArgs(owner, keys=keys))
        between()
