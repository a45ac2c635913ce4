"""The batcher's loop: from the reader, through the saver, to the shards."""

import sys
import time
from collections.abc import Iterable
from typing import Any
from zlib import crc32

from msgspec.structs import replace

from pipeline.broker.stream.read import Message
from pipeline.entry import parsing
from pipeline.entry.malformed import identify
from pipeline.entry.parsing import Entry
from pipeline.errors import EntryError
from pipeline.flow import NEVER, quarantine
from pipeline.flow.batching import BatchQueue
from pipeline.flow.quarantine import Quarantine
from pipeline.flow.window import Window
from pipeline.flow.work import Ack, DeliveryTag, Outcome, Rejection, Result, Retry
from pipeline.telemetry.model import Heartbeat, WindowState
from procs.runtime.child import Child
from procs.runtime.frames import Signals, ToBatcher, ToCollector, ToShard
from procs.runtime.wiring import Push, Wiring
from procs.stages.batcher.reader import Reader
from procs.stages.batcher.saver import Saver


def main(child: Child) -> None:
    # The threads that read and save need the interpreter often, but only for a moment each time.
    sys.setswitchinterval(0.0005)
    with Wiring(child.node) as wiring:
        child.run(Batcher(child, wiring))


class Batcher:
    def __init__(self, child: Child, wiring: Wiring) -> None:
        self._child = child
        plan = child.node.plan
        suspicions = child.node.suspicions
        batch = child.node.settings.batch
        self._inbox = wiring.pull("batcher", ToBatcher)
        self._shards: list[Push[ToShard]] = [wiring.push("shard", n) for n in range(plan.shards)]
        self._collector: Push[ToCollector] = wiring.push("collector")
        self._window = Window(plan.window, plan.entry_bytes, refill=batch.size)
        self._reader = Reader(child, self._window)
        self._saver = Saver(child)
        self._unparsed: list[Message] = []  # On a backlog they are parsed during the next read.
        self._queue = BatchQueue[Entry](batch.triggers())
        self._is_eager = batch.is_eager
        until = -NEVER if suspicions is None else time.monotonic() + quarantine.DURATION
        self._quarantine = Quarantine[Message | Retry](suspicions or {}, until)
        self._report = ToCollector()
        self._circuits: dict[str, int] = {}
        self._unflushed = False  # whether a sink's partial batch may be waiting downstream
        self._next_shard = 0

    def sources(self) -> Iterable[Any]:
        return self._inbox.socket, *self._saver.filenos()

    def describe(self, heartbeat: Heartbeat) -> None:
        window = self._window
        heartbeat.window = WindowState(
            len(window.held), window.limit, window.bytes, window.byte_limit, window.exhausted
        )
        heartbeat.depth = self._reader.membership.depth
        heartbeat.is_saving = self._saver.has_checked and not self._saver.outage

    def step(self, now: float) -> float | None:
        draining = self._child.drain_began <= now
        for credit in self._inbox.frames():
            self._take_credit(credit, now)
        unix_time = self._reader.membership.broker_time(now)
        for entries, signals, refused in self._saver.collect(now, unix_time):
            self._hand_on(self._without_refused(entries, refused) if refused else entries, signals)

        meanwhile = self._save_unparsed if self._unparsed else None
        messages, retries = self._reader.poll(now, self._report, meanwhile, reading=not draining)
        self._save_unparsed()
        if self._reader.membership.unheeded:
            self._heed_erasures(now)
        if self._quarantine.is_active(now):
            if draining:
                self._quarantine.hurry()
            self._isolate(messages, retries, now)
        else:
            self._unparsed = messages
            if self._reader.wake_at(reading=not draining) > now:
                self._save_unparsed()
            self._send_retries(retries)

        if draining or self._must_not_wait(now):
            self._queue.flush()
        self._save_due(now)
        if self._window.exhausted and self._unflushed and not self._saver.unsaved:
            self._hand_on([])
        if self._report != ToCollector():
            self._collector.send(self._report)
            self._report = ToCollector()

        if draining and self._is_drained():
            if self._child.stopping:  # In a reload the node keeps its lease.
                self._reader.leave()
            self._saver.close()
            return None
        batch_due = (
            min(self._queue.due_at(), self._peers_patience_ends())
            if self._saver.has_room(for_full=False)
            else NEVER
        )
        return min(self._reader.wake_at(reading=not draining), batch_due)

    def _save_unparsed(self) -> None:
        if self._unparsed:
            self._queue.extend(self._parse(self._unparsed), now := time.monotonic())
            self._unparsed = []
            if not self._reader.membership.unheeded:  # The queue may hold erased entries.
                self._save_due(now)

    def _save_due(self, now: float) -> None:
        queue = self._queue
        while self._saver.has_room(for_full=queue.is_full) and (batch := queue.take(now)):
            self._saver.save(batch)

    def _must_not_wait(self, now: float) -> bool:
        """For more entries, if none can arrive, the store is free, or other nodes would give up."""
        is_free = self._is_eager and not self._saver.unsaved
        return self._window.exhausted or is_free or now >= self._peers_patience_ends()

    def _peers_patience_ends(self) -> float:
        order_wait = (
            self._child.node.settings.broker.order_wait if self._reader.has_peers else NEVER
        )
        return self._queue.oldest_arrival() + order_wait / 2

    def _is_drained(self) -> bool:
        # What a broken store has not saved stays pending for the next start.
        stuck = self._saver.unsaved + len(self._queue) if self._saver.outage else 0
        return len(self._window.held) <= stuck

    def _take_credit(self, credit: ToBatcher, now: float) -> None:
        self._reader.credit(credit, now)
        if self._quarantine.count_barriers(credit.barriers):
            self._child.heartbeat(suspects=[])
        news = {s: n for s, n in credit.circuits.items() if n > self._circuits.get(s, 0)}
        if news:
            self._circuits |= news
            self._shards[0].send(ToShard(signals=Signals(circuits=news)))

    def _parse(self, messages: list[Message]) -> list[Entry]:
        entries = []
        lax = self._child.node.settings.mode.is_lax
        for message in messages:
            try:
                entries.append(parsing.parse(message.body, message.id, message.taken_ms, lax))
            except EntryError as error:
                self._report.rejections.append(
                    Rejection(message.id, str(error), identify(message.body))
                )
        return self._without_erased(entries)

    def _heed_erasures(self, now: float) -> None:
        membership = self._reader.membership
        self._queue.extend(self._without_erased(self._queue.clear()), now)
        self._saver.save([], Signals(erasures=membership.unheeded))
        membership.unheeded = []

    def _without_erased(self, entries: list[Entry]) -> list[Entry]:
        if not (erasures := self._reader.membership.erasures):
            return entries
        if erased := {e.message_id for e in entries if erasures.covers(e.tenant_id, e.message_id)}:
            self._report.finished += [Ack(DeliveryTag(message_id)) for message_id in erased]
            self._child.counts["entries_erased",] += len(erased)
        return [entry for entry in entries if entry.message_id not in erased]

    def _without_refused(self, entries: list[Entry], refused: dict[str, str]) -> list[Entry]:
        self._report.rejections += [
            Rejection(e.message_id, refused[e.message_id], e.ids())
            for e in entries
            if e.message_id in refused
        ]
        return [e for e in entries if e.message_id not in refused]

    def _hand_on(self, entries: list[Entry], signals: Signals | None = None) -> None:
        if self._window.exhausted:
            signals = replace(signals or Signals(), flush=True)
        self._unflushed = not (signals and signals.flush)
        for shard, part in zip(self._shards, self._by_shard(entries), strict=True):
            if part or signals:
                shard.send(ToShard(part, signals=signals, has_peers=self._reader.has_peers))

    def _by_shard(self, entries: list[Entry]) -> list[list[Entry]]:
        if len(self._shards) == 1:
            return [entries]
        parts: list[list[Entry]] = [[] for _ in self._shards]
        for e in entries:
            key = parsing.destination_key(e.tenant_id, e.destination_id)
            parts[crc32(key.encode()) % len(parts)].append(e)
        return parts

    def _send_retries(self, retries: list[Retry]) -> None:
        """They are saved and judged already, so any shard will do."""
        if retries:
            self._next_shard = (self._next_shard + 1) % len(self._shards)
            self._shards[self._next_shard].send(ToShard(retries=retries))

    def _isolate(self, messages: list[Message], retries: list[Retry], now: float) -> None:
        held = self._quarantine
        plan = self._child.node.plan
        for message in messages:
            if held.is_culprit(message.id):
                self._report.rejections.append(Rejection(message.id, quarantine.REASON))
            else:
                held.add([(message.id, message)])
        for retry in retries:
            if held.is_culprit(retry.tag.message_id):
                result = Result(Outcome.UNDELIVERABLE, quarantine.REASON)
                self._report.outcomes.append((result, [retry.whole_ref()]))
            else:
                held.add([(retry.tag.message_id, retry)])
        if suspects := held.next_suspects(plan.shards * plan.delivery, now):
            self._child.heartbeat(suspects=[message_id for message_id, _ in suspects])
            self._send_retries([item for _, item in suspects if isinstance(item, Retry)])
            entries = self._parse([item for _, item in suspects if isinstance(item, Message)])
            self._saver.save(entries, Signals(flush=True, barrier=True))
