"""Takes each entry from the reader, through the saver, to its shard."""

from random import Random

from msgspec import Struct
from msgspec.structs import replace

from pipeline.broker.nodes.lease import Renewal
from pipeline.broker.stream.read import Message, ReadStream
from pipeline.entry import parsing
from pipeline.entry.malformed import identify
from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError
from pipeline.flow import NEVER, quarantine
from pipeline.flow.batching import BatchQueue
from pipeline.flow.quarantine import Quarantine
from pipeline.flow.window import Window
from pipeline.flow.work import Outcome, Rejection, Result, Retry
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.stages.batcher.checkpoints import Checkpoints
from pipeline.stages.batcher.erasures import ErasureFilter
from pipeline.stages.batcher.membership import Identity, Membership
from pipeline.stages.batcher.reader import Reader
from pipeline.stages.batcher.retries import Retries
from pipeline.stages.batcher.saver import SavedBatch, Saver
from pipeline.stages.batcher.sharding import Sharding
from pipeline.stages.core import Core, Send
from pipeline.stages.frames import Signals, ToBatcher, ToCollector, ToShard
from pipeline.store.jobs import StoreReply
from pipeline.telemetry.model import Heartbeat, WindowState


class ReadAhead(Struct):
    """The action of reading the next page on a thread, while the core parses the last one."""

    request: ReadStream


class Batcher(Core):
    def __init__(
        self,
        settings: Settings,
        plan: Plan,
        identity: Identity,
        quarantined: Quarantine[Message | Retry],
        random: Random,
    ) -> None:
        super().__init__()
        self._settings = settings
        self._is_lax = settings.mode.is_lax
        self._shard_count = plan.shards
        self._window = Window(plan.window, plan.entry_bytes, refill=settings.batch.size)
        self._membership = Membership(settings, identity, self.status)
        self._erasures = ErasureFilter(self.status)
        retries = Retries(plan, self._membership, self._erasures.keep_retries, random)
        self._reader = Reader(settings, self._window, self._membership, self.status, retries)
        self._saver = Saver(settings, self.status, self._actions)
        self._checkpoints = Checkpoints(plan.delivery)
        self._sharding = Sharding(plan.shards, settings.alerts, self._checkpoints)
        self._quarantine = quarantined
        self._credits: list[ToBatcher] = []
        self._unparsed: list[Message] = []
        self._is_eager = settings.batching.is_eager
        self._unsaved = BatchQueue[Entry](settings.batching.triggers())
        self._suspects: list[Message | Retry] = []
        self._report = ToCollector()
        self._circuits: dict[str, int] = {}
        self._has_flushed = True
        self._next_shard = 0

    def wake_at(self, now: float) -> float:
        if self._unparsed or self._suspects:
            return now
        has_room = self._saver.has_room(is_full_batch=False)
        batch_due_at = min(self._unsaved.due_at(), self._peers_deadline()) if has_room else NEVER
        read_at = self._reader.wake_at(is_reading=now < self._drain_began)
        return min(read_at, batch_due_at)

    def describe(self, heartbeat: Heartbeat) -> None:
        window = self._window
        heartbeat.window = WindowState(
            held=len(window.held),
            limit=window.limit,
            bytes=window.bytes,
            byte_limit=window.byte_limit,
            exhausted=window.exhausted,
        )
        heartbeat.depth = self._membership.depth
        heartbeat.is_saving = self._saver.is_working

    def _receive(self, message: object, now: float) -> None:
        if isinstance(message, ToBatcher):
            self._credits.append(message)
        elif isinstance(message, StoreReply):
            for batch in self._saver.receive(message, now):
                self._hand_on(self._without_refused(batch), batch.signals)
        else:
            self._queue_unparsed(now)
            messages, retries = self._reader.receive(message, now, self._report)
            self._apply_erasures(message, now)
            if self._quarantine.is_active(now):
                self._put_in_quarantine(messages, retries)
            else:
                self._unparsed = messages
                self._send_retries(retries)

    def _step(self, now: float) -> None:
        # A reply from Redis is compared with what the window held when the request was made.
        if not self._reader.is_waiting:
            self._apply_credits(now)
        is_draining = now >= self._drain_began
        if self._unparsed and not is_draining and self._read_ahead(now):
            return
        self._queue_unparsed(now)
        self._release_suspects(now)
        self._save_what_is_due(now)
        self._saver.step(now, self._membership.broker_time(now))
        if self._window.exhausted and not self._has_flushed and not self._saver.entry_count:
            self._hand_on([], None)
        if self._report != ToCollector():
            self._actions.append(Send(self._report))
            self._report = ToCollector()

        if is_draining and self._is_drained():
            self._finish()
        elif request := self._reader.next_request(now, is_reading=not is_draining):
            self._actions.append(request)

    def _read_ahead(self, now: float) -> bool:
        """On a backlog, asks for the next page before the last one is parsed."""
        if not self._reader.is_read_due(now):
            return False
        request = self._reader.next_request(now, is_reading=True)
        self._actions.append(ReadAhead(request) if isinstance(request, ReadStream) else request)
        return True

    def _is_drained(self) -> bool:
        # What a broken store has not saved stays pending for the next start.
        unsaved = self._saver.entry_count + len(self._unsaved) if self._saver.outage else 0
        return len(self._window.held) <= unsaved and not self._reader.is_waiting

    def _finish(self) -> None:
        # In a reload the node keeps its lease, for the new batcher.
        if self._is_stopping and (request := self._reader.leave()):
            self._actions.append(request)
        else:
            self.is_finished = True

    def _apply_credits(self, now: float) -> None:
        for credit in self._credits:
            self._reader.apply_credit(credit, now)
            for checkpoint in self._checkpoints.note_returned(credit.checkpoint_ids):
                if self._sharding.note_checkpoint(checkpoint.id):
                    self._send_to_shards()
                elif checkpoint.erasures:
                    self._membership.add_chores(self._erasures.note_applied(checkpoint.erasures))
                else:
                    self._quarantine.clear_suspects()
                    self.status.set_suspects([])
            # Every delivery process hears of a circuit that any of them has opened or closed.
            news = {
                sink: n for sink, n in credit.circuits.items() if n > self._circuits.get(sink, 0)
            }
            if news:
                self._circuits |= news
                self._actions.append(Send(ToShard(signals=Signals(circuits=news))))
        self._credits = []

    def _queue_unparsed(self, now: float) -> None:
        if self._unparsed:
            self._unsaved.extend(self._parse(self._unparsed), now)
            self._unparsed = []

    def _parse(self, messages: list[Message]) -> list[Entry]:
        entries = []
        is_lax = self._is_lax
        for message in messages:
            try:
                entries.append(parsing.parse(message.body, message.id, message.taken_ms, is_lax))
            except EntryError as error:
                rejection = Rejection(message.id, str(error), identify(message.body))
                self._report.rejections.append(rejection)
        return self._erasures.keep_entries(entries, self._report)

    def _save_what_is_due(self, now: float) -> None:
        unsaved = self._unsaved
        is_store_free = self._is_eager and not self._saver.entry_count
        cannot_grow = self._window.exhausted or now >= self._drain_began
        if is_store_free or cannot_grow or now >= self._peers_deadline():
            unsaved.flush()
        while self._saver.has_room(is_full_batch=unsaved.is_full) and (batch := unsaved.take(now)):
            self._saver.save(batch, None, now)

    def _peers_deadline(self) -> float:
        """Peers wait for these entries, and would take this node for stuck after `order_wait`."""
        order_wait = self._settings.broker.order_wait if self._reader.has_peers else NEVER
        return self._unsaved.oldest_arrival() + order_wait / 2

    def _without_refused(self, batch: SavedBatch) -> list[Entry]:
        if not batch.refusals:
            return batch.entries
        for entry in batch.entries:
            if reason := batch.refusals.get(entry.message_id):
                self._report.rejections.append(Rejection(entry.message_id, reason, entry.ids()))
        return [entry for entry in batch.entries if entry.message_id not in batch.refusals]

    def _hand_on(self, entries: list[Entry], signals: Signals | None) -> None:
        if self._window.exhausted:
            signals = replace(signals or Signals(), flush=True)
        self._has_flushed = bool(signals and signals.flush)
        self._sharding.add(entries, signals)
        self._send_to_shards()

    def _send_to_shards(self) -> None:
        for index, frame in self._sharding.take():
            frame.has_peers = self._reader.has_peers
            self._actions.append(Send(frame, index))

    def _send_retries(self, retries: list[Retry]) -> None:
        """Retries are saved and judged already, so any shard will do."""
        if retries:
            self._next_shard = (self._next_shard + 1) % self._shard_count
            self._actions.append(Send(ToShard(retries=retries), self._next_shard))

    def _apply_erasures(self, reply: object, now: float) -> None:
        if isinstance(reply, Renewal):
            self._membership.add_chores(self._erasures.requests_after(reply))
        elif news := self._erasures.note_reply(reply):
            self._unsaved.extend(
                self._erasures.keep_entries(self._unsaved.clear(), self._report), now
            )
            # The checkpoint goes through the saver, so that it follows the batches that are there.
            self._saver.save([], Signals(checkpoint=self._checkpoints.start(news)), now)

    def _put_in_quarantine(self, messages: list[Message], retries: list[Retry]) -> None:
        for message in messages:
            if self._quarantine.is_culprit(message.id):
                self._report.rejections.append(Rejection(message.id, quarantine.REASON))
            else:
                self._quarantine.add(message.id, message)
        for retry in retries:
            if self._quarantine.is_culprit(retry.tag.message_id):
                result = Result(Outcome.UNDELIVERABLE, quarantine.REASON)
                self._report.outcomes.append((result, [retry.whole_ref()]))
            else:
                self._quarantine.add(retry.tag.message_id, retry)

    def _release_suspects(self, now: float) -> None:
        """Parsing may itself crash, so suspects are named in one step and handled in the next."""
        if suspects := self._suspects:
            self._suspects = []
            self._send_retries([item for item in suspects if isinstance(item, Retry)])
            entries = self._parse([item for item in suspects if isinstance(item, Message)])
            self._saver.save(
                entries, Signals(flush=True, checkpoint=self._checkpoints.start()), now
            )
        elif self._quarantine.is_active(now):
            if now >= self._drain_began:
                self._quarantine.hurry()
            if chosen := self._quarantine.next_suspects(now):
                self.status.set_suspects([message_id for message_id, _ in chosen])
                self._suspects = [item for _, item in chosen]
