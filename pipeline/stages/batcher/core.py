"""Takes each entry from the reader, through the saver, to its shard."""

from random import Random

from msgspec import Struct
from msgspec.structs import replace

from pipeline.alerts.rules import widespread_rule
from pipeline.broker.nodes.lease import Renewal
from pipeline.broker.overview import Overview
from pipeline.broker.stream.read import Message, Page, ReadStream
from pipeline.entry import parsing
from pipeline.entry.malformed import identify
from pipeline.entry.parsing import Entry
from pipeline.entry.partition import MAIN
from pipeline.errors import EntryError
from pipeline.flow import NEVER
from pipeline.flow.batching import BatchQueue
from pipeline.flow.quarantine import Quarantine
from pipeline.flow.window import Sharers, Window
from pipeline.flow.work import Rejection, Retry
from pipeline.settings.schema import Settings
from pipeline.settings.sizing import Plan
from pipeline.stages.batcher.checkpoints import Checkpoints
from pipeline.stages.batcher.erasures import ErasureFilter
from pipeline.stages.batcher.lookout import Batch, Lookout
from pipeline.stages.batcher.membership import Identity, Membership
from pipeline.stages.batcher.patrol import Patrol
from pipeline.stages.batcher.reader import Reader
from pipeline.stages.batcher.retries import Retries
from pipeline.stages.batcher.saver import SavedBatch, Saver
from pipeline.stages.batcher.sharding import Sharding
from pipeline.stages.batcher.suspects import Suspects
from pipeline.stages.core import Command, Core, From, Send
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
        quarantine: Quarantine[Message | Retry],
        random: Random,
        partition: int = MAIN,
        sharers: Sharers | None = None,
    ) -> None:
        super().__init__()
        self.status.name_partition(partition)
        self._settings = settings
        self._partition = partition
        self._sharers = sharers
        self._is_lax = settings.mode.is_lax
        self._shards = plan.shards_of(partition)
        self._collector = plan.index_of(partition)
        self._window = Window(plan.window, plan.entry_bytes, refill=settings.batch.size)
        self._membership = Membership(settings, identity, self.status, partition)
        self._erasures = ErasureFilter(self.status)
        self._retries = Retries(plan, self._membership, self._erasures.keep_retries, random)
        self._reader = Reader(
            settings, self._window, self._membership, self.status, self._retries, partition
        )
        self._saver = Saver(settings, self.status, self._actions, partition)
        self._checkpoints = Checkpoints(plan.delivery, partition)
        self._sharding = Sharding(
            len(self._shards), settings.alerts, self._checkpoints, plan.partition_count
        )
        self._patrol = Patrol(plan, self.status, self._actions) if partition == MAIN else None
        self._lookout: Lookout | None = None
        if partition != MAIN and (rule := widespread_rule(settings.alerts)):
            self._lookout = Lookout(settings, rule, partition, self.status, self._actions)
        # Only this one makes requests on other threads, since no batcher has both.
        self._asker = self._patrol or self._lookout
        self._has_just_read = False
        self._suspects = Suspects(quarantine, partition, self.status)
        self._credits: list[ToBatcher] = []
        self._unparsed: list[Message] = []
        # Entries that are only passed on gain nothing from waiting for a larger batch.
        self._is_eager = settings.batching.is_eager or partition not in plan.served
        self._unsaved = BatchQueue[Entry](settings.batching.triggers())
        self._report = ToCollector()
        self._circuits: dict[str, int] = {}
        self._has_flushed = True
        self._next_shard = 0

    def wake_at(self, now: float) -> float:
        if self._unparsed:
            return now
        has_room = self._saver.has_room(is_full_batch=False)
        batch_due_at = min(self._unsaved.due_at(), self._peers_deadline()) if has_room else NEVER
        read_at = self._reader.wake_at(is_reading=now < self._drain_began)
        return min(read_at, batch_due_at, self._lookout.wake_at(now) if self._lookout else NEVER)

    def describe(self, heartbeat: Heartbeat) -> None:
        window = self._window
        heartbeat.window = WindowState(
            held=len(window.held),
            limit=window.limit,
            bytes=window.bytes,
            byte_limit=window.byte_limit,
            exhausted=window.exhausted,
        )
        heartbeat.depths = [depth] if (depth := self._membership.depth) else []
        if self._patrol:
            heartbeat.depths += self._patrol.take_depths()
        heartbeat.is_saving = self._saver.is_working

    def _receive(self, message: object, now: float) -> None:
        if isinstance(message, ToBatcher):
            self._credits.append(message)
        elif isinstance(message, StoreReply):
            self._note_saved(self._saver.receive(message, now))
        elif isinstance(message, From):
            assert self._asker
            self._asker.receive(message, now)
        elif message is Command.TRY_SUSPECTS:
            self._suspects.allow_try()
        else:
            self._has_just_read = isinstance(message, Page)
            self._queue_unparsed(now)
            messages, retries = self._reader.receive(message, now, self._report)
            self._apply_erasures(message, now)
            if isinstance(message, Overview):
                self._note_overview(message, now)
            if self._suspects.is_active(now):
                self._suspects.add(messages, retries, self._report)
            else:
                self._unparsed = messages
                self._send_retries(retries)

    def _step(self, now: float) -> None:
        # A reply from Redis is compared with what the window held when the request was made.
        if not self._reader.is_waiting:
            self._apply_credits(now)
            if self._sharers:
                self._share_window(self._sharers)
        is_draining = now >= self._drain_began
        if self._unparsed and not is_draining and self._read_ahead(now):
            return
        self._queue_unparsed(now)
        if (suspects := self._suspects.step(now, is_draining=is_draining)) is not None:
            self._try_suspects(suspects, now)
        self._save_what_is_due(now)
        self._saver.step(now, self._membership.broker_time(now))
        if self._window.exhausted and not self._has_flushed and not self._saver.entry_count:
            self._hand_on([], None, [])
        if self._lookout:
            self._step_lookout(self._lookout, now)
        if self._report != ToCollector():
            self._actions.append(Send(self._report, self._collector))
            self._report = ToCollector()

        if is_draining and self._is_drained():
            self._finish()
        elif request := self._reader.next_request(now, is_reading=not is_draining):
            self._actions.append(request)

    def _share_window(self, sharers: Sharers) -> None:
        # What a partition holds while its Redis is down must not leave the others with less.
        reader = self._reader
        is_using = not reader.is_in_outage and bool(self._window.held or not reader.is_at_end)
        self._window.share_among(sharers.count(is_using=is_using))
        self._retries.limit_to(self._window.part)

    def _note_overview(self, overview: Overview, now: float) -> None:
        # A command, or a process that has died, may have left these rows.
        self._report.transfers.update(overview.transfers)
        if self._partition != MAIN:
            self._retries.note_lengths(overview.parked, now)
        if self._asker:
            self._asker.note_overview(overview, now)

    def _step_lookout(self, lookout: Lookout, now: float) -> None:
        if (spans := lookout.take_spans()) is not None:
            for index in range(len(self._shards)):
                self._send_to_shard(ToShard(spans=spans), index)
        for batch in lookout.take(now):
            self._sharding.add(batch.entries, batch.signals)
        self._send_to_shards()
        if lookout.is_wanted:
            self._reader.keep_polling(now)
        is_draining = now >= self._drain_began
        has_more_to_read = not self._reader.is_at_end or self._window.exhausted
        is_behind = self._has_entries_to_save(now) or (has_more_to_read and not is_draining)
        if not self._reader.is_in_outage:
            is_fresh = self._has_just_read or is_draining
            lookout.report_if_due(now, is_behind=is_behind, is_fresh=is_fresh)
        self._has_just_read = False

    def _has_entries_to_save(self, now: float) -> bool:
        return bool(self._unsaved or self._saver.entry_count or self._suspects.is_active(now))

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
                    if self._lookout:
                        self._lookout.forget_entries()
                    self._membership.add_chores(self._erasures.note_applied(checkpoint.erasures))
                else:
                    self._suspects.clear()
            # Every delivery process hears of a circuit that any of them has opened or closed.
            news = {
                sink: n for sink, n in credit.circuits.items() if n > self._circuits.get(sink, 0)
            }
            if news:
                self._circuits |= news
                self._send_to_shard(ToShard(signals=Signals(circuits=news)), 0)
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
        own_count = len(self._saver.own_among(entries))
        self.status.counts["entries_read",] += len(messages) - len(entries) + own_count
        return self._erasures.keep_entries(entries, self._report)

    def _save_what_is_due(self, now: float) -> None:
        unsaved = self._unsaved
        is_store_free = self._is_eager and not self._saver.entry_count
        cannot_grow = self._window.exhausted or now >= self._drain_began
        if is_store_free or cannot_grow or now >= self._peers_deadline():
            unsaved.flush()
        while self._saver.has_room(is_full_batch=unsaved.is_full) and (batch := unsaved.take(now)):
            self._note_saved(self._saver.save(batch, None, now))

    def _peers_deadline(self) -> float:
        """Peers wait for these entries, and would take this node for stuck after `order_wait`."""
        order_wait = self._settings.broker.order_wait if self._reader.has_peers else NEVER
        return self._unsaved.oldest_arrival() + order_wait / 2

    def _note_saved(self, batches: list[SavedBatch]) -> None:
        for batch in batches:
            self._hand_on(self._without_refused(batch), batch.signals, batch.own)

    def _without_refused(self, batch: SavedBatch) -> list[Entry]:
        if not batch.refusals:
            return batch.entries
        for entry in batch.entries:
            if reason := batch.refusals.get(entry.message_id):
                self._report.rejections.append(Rejection(entry.message_id, reason, entry.ids()))
        return [entry for entry in batch.entries if entry.message_id not in batch.refusals]

    def _hand_on(self, entries: list[Entry], signals: Signals | None, own: list[Entry]) -> None:
        if self._window.exhausted:
            signals = replace(signals or Signals(), flush=True)
        self._has_flushed = bool(signals and signals.flush)
        if self._lookout:
            self._lookout.add(Batch(entries, signals, own))
        else:
            self._sharding.add(entries, signals)
            self._send_to_shards()

    def _send_to_shards(self) -> None:
        for index, frame in self._sharding.take():
            frame.has_peers = self._reader.has_peers
            self._send_to_shard(frame, index)

    def _send_to_shard(self, frame: ToShard, index: int) -> None:
        """`index` counts among this partition's shards."""
        frame.partition = self._partition
        self._actions.append(Send(frame, self._shards[index]))

    def _send_retries(self, retries: list[Retry]) -> None:
        """Retries are saved and judged already, so any shard will do."""
        if retries:
            self._next_shard = (self._next_shard + 1) % len(self._shards)
            self._send_to_shard(ToShard(retries=retries), self._next_shard)

    def _apply_erasures(self, reply: object, now: float) -> None:
        if isinstance(reply, Renewal):
            self._membership.add_chores(self._erasures.requests_after(reply))
        elif news := self._erasures.note_reply(reply):
            self._unsaved.extend(
                self._erasures.keep_entries(self._unsaved.clear(), self._report), now
            )
            # The checkpoint goes through the saver, so that it follows the batches that are there.
            signals = Signals(checkpoint=self._checkpoints.start(news))
            self._note_saved(self._saver.save([], signals, now))

    def _try_suspects(self, suspects: list[Message | Retry], now: float) -> None:
        self._send_retries([item for item in suspects if isinstance(item, Retry)])
        entries = self._parse([item for item in suspects if isinstance(item, Message)])
        signals = Signals(flush=True, checkpoint=self._checkpoints.start())
        self._note_saved(self._saver.save(entries, signals, now))
