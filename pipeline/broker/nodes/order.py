"""Keeps several nodes' judging in the stream's order. check_order.lua has the rule."""

import contextlib
from collections.abc import Sequence

from pipeline.broker.connection import Broker
from pipeline.broker.health.judge import Judge, JudgeRequest
from pipeline.broker.script import Done, Fields, Request, Script
from pipeline.broker.stream.fetch import fetch
from pipeline.broker.stream.read import as_message
from pipeline.entry.malformed import key_of
from pipeline.entry.parsing import Entry, entry_key, parse
from pipeline.entry.times import message_order
from pipeline.errors import EntryError


class Stuck(Fields):
    """The oldest unjudged messages of all, whose node is not waited for any more."""

    node: str
    ids: list[str]


class OrderLimit(Fields):
    # The node may judge the messages before this one. If it is None, it may judge any.
    before_id: str | None = None
    timed_out_node: str | None = None
    stuck: Stuck | None = None

    def count_allowed(self, entries: Sequence[Entry]) -> int:
        """Returns how many of these entries, from the first, may be judged now."""
        if self.before_id is None:
            return len(entries)
        limit = message_order(self.before_id)
        later = (n for n, entry in enumerate(entries) if message_order(entry.message_id) > limit)
        return next(later, len(entries))


class CheckOrder(Request):
    # This is the message that the caller would judge next.
    next_id: str
    order_wait_ms: int

    def run(self, broker: Broker) -> OrderLimit:
        return _CHECK_ORDER.run(broker, self)


class JudgeForPeer(JudgeRequest):
    """Judges one page of a stuck node's messages. Whoever has them later reads the verdicts."""

    stuck: Stuck
    is_lax: bool

    def run(self, judge: Judge) -> Done:
        page = fetch(judge.broker, self.stuck.ids)
        entries = []
        for id_, fields in page.items():
            if message := as_message(judge.broker, id_, fields):
                with contextlib.suppress(EntryError):  # Its own node will dead-letter it.
                    entries.append(parse(message.body, id_, message.taken_ms, self.is_lax))
        keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
        judge.judge(entries, keys, is_for_peer=True)
        return _DROP_JUDGED.run(judge.broker, _DropJudged(node=self.stuck.node, ids=list(page)))


class Pruned(Fields):
    node: str
    remaining_ids: list[str]


class PruneUnjudged(Request):
    """Takes one page of messages that have a verdict off a new peer's unjudged list.

    That list starts with all the peer's pending messages, though some only wait for a sink.
    """

    node: str
    ids: list[str]

    def run(self, broker: Broker) -> Pruned:
        page = fetch(broker, self.ids)
        keys = {id_: key_of(fields.get(b"body", b"")) for id_, fields in page.items()}
        known_keys = {id_: key for id_, key in keys.items() if key}
        _DROP_JUDGED.run(broker, _DropJudged(node=self.node, keys_by_id=known_keys))
        return Pruned(self.node, self.ids[len(page) :])


class _DropJudged(Fields):
    node: str
    ids: list[str] = []
    keys_by_id: dict[str, str] = {}


_CHECK_ORDER = Script("broker.nodes.check_order", CheckOrder, OrderLimit, once=True)
_DROP_JUDGED = Script("broker.nodes.drop_judged", _DropJudged, Done)
