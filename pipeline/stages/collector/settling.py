"""Splits one settlement into requests to Redis, and adds up their replies."""

from pipeline.broker.health.history import NoteTold
from pipeline.broker.script import Request
from pipeline.broker.stream.fetch import Fetched, FetchMessages
from pipeline.broker.stream.settle import Settle, Settled, SettleDeadLetters
from pipeline.flow.fanin import Settlement, Update
from pipeline.flow.work import Rejection

# Redis serves nobody else while a script runs, so each call is kept short.
_ACKS_PER_CALL = 2000
_UPDATES_PER_CALL = 500


class Settling:
    """The history hears who has an alert before that is acked.

    Acks and updates go next. Then each dead letter's message is fetched, to be stripped.
    """

    def __init__(self, settlement: Settlement, dedup_ms: int, has_ordered_sinks: bool) -> None:
        self.settlement = settlement
        self.total = Settled()
        self._dedup_ms = dedup_ms
        self._has_ordered_sinks = has_ordered_sinks
        self._acks = settlement.acks
        self._updates = settlement.updates
        self._told = settlement.told
        self._dead_by_id: dict[str, Update | Rejection] = {}
        self._dead_by_id |= {rejection.message_id: rejection for rejection in settlement.rejections}
        self._fetched: Fetched | None = None

    def next_request(self) -> Request | None:
        """Returns None when all is settled. Each request needs its reply before the next call."""
        if told := self._told[:_UPDATES_PER_CALL]:
            self._told = self._told[_UPDATES_PER_CALL:]
            return NoteTold(told)
        if self._acks or self._updates:
            return self._settle_next_page()
        if self._fetched:
            return self._dead_letter(self._fetched)
        return FetchMessages(ids=list(self._dead_by_id)) if self._dead_by_id else None

    def note_reply(self, reply: object) -> None:
        if isinstance(reply, Fetched):
            self._fetched = reply
        if not isinstance(reply, Settled):
            return
        self.total.acked += reply.acked
        self.total.dead_letters += reply.dead_letters
        self.total.unblocked_sinks |= reply.unblocked_sinks
        if tags := set(reply.needs_body):
            updates = [update for update in self.settlement.updates if update.tag in tags]
            self._dead_by_id |= {update.tag.message_id: update for update in updates}

    def _new_settle(self) -> Settle:
        return Settle(dedup_ms=self._dedup_ms, has_ordered_sinks=self._has_ordered_sinks)

    def _settle_next_page(self) -> Settle:
        settle = self._new_settle()
        acks = self._acks[:_ACKS_PER_CALL]
        settle.acked_retries = [ack.tag for ack in acks if ack.tag.is_retry]
        if settle.acked_retries:
            acks = [ack for ack in acks if not ack.tag.is_retry]
        settle.acked_ids = [ack.tag.message_id for ack in acks]
        settle.acked_keys = [ack.key for ack in acks]
        settle.updates = self._updates[:_UPDATES_PER_CALL]
        self._acks = self._acks[_ACKS_PER_CALL:]
        self._updates = self._updates[_UPDATES_PER_CALL:]
        return settle

    def _dead_letter(self, fetched: Fetched) -> SettleDeadLetters:
        self._fetched = None
        settle = self._new_settle()
        for message_id in fetched.fields_by_id:
            dead = self._dead_by_id.pop(message_id)
            if isinstance(dead, Update):
                settle.updates.append(dead)
            else:
                settle.rejections.append(dead)
        return SettleDeadLetters(settle=settle, fields_by_id=fetched.fields_by_id)
