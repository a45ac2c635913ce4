"""Consumes an SQS queue, and keeps what it holds invisible."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, takewhile

from msgspec import Struct

from pipeline.clients.sqs import MOST_AT_ONCE, BatchEntry, SqsQueue, in_calls
from pipeline.common.threads import within
from pipeline.errors import EntryError, LogmqError, NeedsPersonError, OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held
from pipeline.sources.interface import (
    DEPTH_INTERVAL,
    REST_AFTER_FAULT,
    SILENCE,
    Arrivals,
    QueueDepth,
    Room,
)
from pipeline.sources.keys import SourceKeys
from pipeline.sources.sqs.bodies import ENCODED, body_of, for_sending, most_bytes
from pipeline.sources.sqs.calls import Calls
from pipeline.sources.sqs.facts import Facts, ask_facts, find_dead_letters

Errors = list[LogmqError | None]  # of each message in a call

# A poll that is abandoned still takes messages, so a stop or a pause must be able to sit it out.
_POLL_SECONDS = 2
_MOST_POLLS = 16
_MOST_CALLS = 8
_THREADS = 48
_POLLS_PER_CATCH = 0.125  # More polls at once are started only while they come back well filled.
_RECHECK_INTERVAL = 30.0  # for a grant, or for a dead-letter queue
_MOST_FAILURES = 5  # of one message, to be taken by the dead-letter queue
_CLOSE_TIMEOUT = 1.0


class _Tag(Struct, eq=False):
    message_id: str
    handle: str  # of its latest delivery, since only that one is sure to delete it
    failures: int = 0


def ask_depth(settings: SourceKeys) -> QueueDepth:
    queue = SqsQueue(settings, "source", threads=1, timeout=SILENCE)
    try:
        return within(3 * SILENCE, partial(ask_facts, queue)).depth
    except TimeoutError as error:
        raise OutageError(f"{queue.name}: {error}") from None


class SqsConsumer:
    longest_hold = 4 * 3600.0  # SQS keeps a message invisible for 12 hours at most.

    def __init__(self, settings: SourceKeys) -> None:
        self._queue = SqsQueue(
            settings, "source", threads=_THREADS, timeout=_POLL_SECONDS + SILENCE
        )
        self._calls = Calls(_THREADS)
        self._polls = 1.0
        self._facts: Facts | None = None
        self._named_dead_letters = settings.dead_letter_queue
        self._dead_letters = ""
        self._find_at = -NEVER  # that queue's URL, and when to look again
        self._arrived: list[Held] = []
        self._held: dict[str, _Tag] = {}  # by message id
        self._hidden_at: dict[_Tag, float] = {}  # when each was last hidden, the earliest first
        self._to_delete: deque[Held] = deque()
        self._to_reject: deque[Held] = deque()
        self._rejected: list[Held] = []
        self.outage: OutageError | None = None
        self.depth: QueueDepth | None = None
        self.can_reject = False

    def fileno(self) -> int:
        return self._calls.fileno()

    def wake_at(self) -> float:
        return NEVER  # Each heartbeat is soon enough for its timers.

    def step(self, now: float, room: Room, *, taking: bool) -> Arrivals:
        calls = self._calls
        calls.collect(now)
        if calls.may_start("ask", now, 1):
            calls.start("ask", partial(ask_facts, self._queue), self._note_facts)
        if facts := self._facts:
            self._find_dead_letters(now, facts)
            self._extend(now, facts.visibility)
            self._finish(now)
            if taking and (self._dead_letters or not calls.open["find"]):
                self._receive(now, room, facts.visibility)
        is_silent = now - calls.unanswered_since > _POLL_SECONDS + SILENCE
        silence = OutageError(f"{self._queue.name} does not answer") if is_silent else None
        self.outage = next(iter(calls.errors.values()), silence)
        self.can_reject = self._takes_rejects()
        arrived = self._arrived
        self._arrived = []
        return Arrivals(arrived)

    def ack(self, messages: Sequence[Held], now: float) -> None:
        self._to_delete += messages
        self._finish(now)

    def reject(self, messages: Sequence[Held], now: float) -> None:
        self._to_reject += messages
        self._finish(now)

    def take_rejected(self) -> list[Held]:
        rejected = self._rejected
        self._rejected = []
        return rejected

    def is_quiet(self) -> bool:
        return not (self._calls.open["receive"] or self._held)

    def close(self) -> None:
        give_up_at = time.monotonic() + _CLOSE_TIMEOUT
        while (self._to_delete or self._calls.open["delete"]) and time.monotonic() < give_up_at:
            time.sleep(0.01)
            self._calls.collect(now := time.monotonic())
            self._finish(now)

    def _note_facts(self, facts: Facts) -> None:
        before = self._facts
        self._facts = facts
        depth = facts.depth
        if before and before.redrive_target != facts.redrive_target:
            self._find_at = -NEVER
        if depth.is_counted:
            self.depth = depth
        interval = DEPTH_INTERVAL if depth.is_counted else _RECHECK_INTERVAL
        self._calls.rest("ask", depth.at + interval)

    def _find_dead_letters(self, now: float, facts: Facts) -> None:
        def note(url: str) -> None:
            self._dead_letters = url
            self._find_at = now + _RECHECK_INTERVAL

        if now >= self._find_at and self._calls.may_start("find", now, 1):
            name = facts.redrive_target or self._named_dead_letters
            self._calls.start("find", partial(find_dead_letters, self._queue, name), note)

    def _takes_rejects(self) -> bool:
        has_refused = isinstance(self._calls.errors.get("reject"), NeedsPersonError)
        return bool(self._dead_letters) and not has_refused

    def _receive(self, now: float, room: Room, visibility: int) -> None:
        """Messages that are yet to be deleted take room too, in case that keeps failing."""
        unfinished = len(self._arrived) + len(self._to_delete) + len(self._to_reject)
        while self._calls.may_start("receive", now, int(self._polls)) and room.bytes > 0:
            count = room.count - unfinished - MOST_AT_ONCE * self._calls.open["receive"]
            if count <= 0:
                return
            call = partial(_poll, self._queue, min(count, MOST_AT_ONCE), visibility)
            self._calls.start("receive", call, partial(self._note_messages, now))

    def _note_messages(self, asked_at: float, messages: list[Held]) -> None:
        change = _POLLS_PER_CATCH if len(messages) > MOST_AT_ONCE // 2 else 0 if messages else -1
        self._polls = min(max(self._polls + change, 1), _MOST_POLLS)
        for message in messages:
            # One that is still held comes again when SQS stops hiding it, after 12 hours at most.
            tag = self._held.setdefault(message.tag.message_id, message.tag)
            tag.handle = message.tag.handle
            self._note_hidden(tag, time.monotonic())
            if tag is message.tag:
                self._arrived.append(message)
        if self._facts and not self._facts.depth.is_counted:
            # Without a count, only a poll that finds nothing shows that the queue is empty.
            self.depth = QueueDepth(0, held=len(self._held), at=asked_at, is_counted=False)

    def _note_hidden(self, tag: _Tag, now: float) -> None:
        self._hidden_at.pop(tag, None)
        self._hidden_at[tag] = now

    def _let_go(self, tag: _Tag) -> None:
        """Unless it was deleted, it comes again, and is found to be a copy."""
        self._hidden_at.pop(tag, None)
        self._held.pop(tag.message_id, None)

    def _start_batch(
        self,
        kind: str,
        operation: str,
        entries: list[BatchEntry],
        then: Callable[[Errors], None],
        url: str = "",
    ) -> None:
        def note(errors: Errors) -> None:
            outages = [error for error in errors if isinstance(error, OutageError)]
            if outages and all(errors):
                self._calls.fail(kind, outages[0])
            elif outages:
                self._calls.rest(kind, time.monotonic() + REST_AFTER_FAULT)
            then(errors)

        errors = self._queue.call_for_each(operation, entries, url)  # The thread runs it.
        self._calls.start(kind, lambda: list(errors), note)

    def _extend(self, now: float, visibility: int) -> None:
        times = self._hidden_at
        while self._calls.may_start("extend", now, _MOST_CALLS):
            due = takewhile(lambda tag: times[tag] + visibility / 3 <= now, times)
            if not (tags := list(islice(due, MOST_AT_ONCE))):
                return
            for tag in tags:
                self._note_hidden(tag, now)
            entries = [_handle(tag) | {"VisibilityTimeout": visibility} for tag in tags]
            self._start_batch("extend", "change_message_visibility_batch", entries, lambda _: None)

    def _finish(self, now: float) -> None:
        while self._to_delete and self._calls.may_start("delete", now, _MOST_CALLS):
            group = _pop(self._to_delete, MOST_AT_ONCE)
            entries = [_handle(message.tag) for message in group]
            then = partial(self._note_deleted, group, entries)
            self._start_batch("delete", "delete_message_batch", entries, then)
        if not self._takes_rejects():
            # They arrive anew, without spending a delivery, and now wait in Redis instead.
            self._arrived += _pop(self._to_reject, len(self._to_reject))
        while self._to_reject and self._calls.may_start("reject", now, _MOST_CALLS):
            self._move()

    def _note_deleted(self, group: list[Held], entries: list[BatchEntry], errors: Errors) -> None:
        for message, entry, error in zip(group, entries, errors, strict=True):
            if isinstance(error, OutageError) or entry != _handle(message.tag):
                self._to_delete.append(message)
            else:
                self._let_go(message.tag)

    def _move(self) -> None:
        """SQS has no call that rejects, so this sends some to the dead-letter queue."""
        sized = ((message, most_bytes(message.body)) for message in self._to_reject)
        group = _pop(self._to_reject, len(next(in_calls(sized))))
        url = self._dead_letters
        keys = ("MessageGroupId", "MessageDeduplicationId") if url.endswith(".fifo") else ()
        entries = [for_sending(m.body) | dict.fromkeys(keys, m.tag.message_id) for m in group]
        then = partial(self._note_moved, group)
        self._start_batch("reject", "send_message_batch", entries, then, url)

    def _note_moved(self, group: list[Held], errors: Errors) -> None:
        for message, error in zip(group, errors, strict=True):
            message.tag.failures += 1
            if error is None:
                self._to_delete.append(message)
                self._rejected.append(message)
            elif isinstance(error, NeedsPersonError):
                self._to_reject.append(message)
                cause = str(error).removeprefix(f"{self._queue.name}: ")
                outage = NeedsPersonError(f"the SQS queue {self._dead_letters}", cause)
                self._calls.fail("reject", outage, _RECHECK_INTERVAL)
            elif isinstance(error, EntryError) or message.tag.failures >= _MOST_FAILURES:
                self._let_go(message.tag)  # In the end SQS's own redrive moves it.
            else:
                self._to_reject.append(message)


def _poll(queue: SqsQueue, count: int, visibility: int) -> list[Held]:
    reply = queue.call(
        "receive_message",
        MaxNumberOfMessages=count,
        WaitTimeSeconds=_POLL_SECONDS,
        VisibilityTimeout=visibility,
        MessageAttributeNames=[ENCODED],
    )
    with queue.errors.translated():
        found = reply.get("Messages", ())
        return [Held(_Tag(m["MessageId"], m["ReceiptHandle"]), body_of(m)) for m in found]


def _handle(tag: _Tag) -> BatchEntry:
    return {"ReceiptHandle": tag.handle}


def _pop(queue: deque[Held], most: int) -> list[Held]:
    return [queue.popleft() for _ in range(min(most, len(queue)))]
