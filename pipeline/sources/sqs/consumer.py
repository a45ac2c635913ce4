"""Consumes an SQS queue, and keeps extending the visibility timeout of the messages it holds."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, takewhile

from msgspec import Struct

from pipeline.clients.sqs import MAX_MESSAGES_PER_CALL, BatchEntry, SqsQueue, group_for_calls
from pipeline.common.groups import pop_group
from pipeline.common.threads import within
from pipeline.errors import EntryError, LogmqError, NeedsPersonError, OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held
from pipeline.sources.interface import (
    BACKOFF_AFTER_FAULT,
    DEPTH_INTERVAL,
    SILENCE_TIMEOUT,
    Arrivals,
    QueueDepth,
    Room,
)
from pipeline.sources.keys import SourceKeys
from pipeline.sources.polling import PollingConsumer
from pipeline.sources.sqs.bodies import BASE64_ATTRIBUTE, body_of, for_sending, max_encoded_bytes
from pipeline.sources.sqs.facts import Facts, ask_facts, find_dead_letters

# A batch call has an item here for each message: its error, or None on success.
Errors = list[LogmqError | None]

# SQS gives messages even to a long poll that was abandoned. So a stop or a pause waits for the open
# polls, which must be short.
_POLL_SECONDS = 2
_MAX_POLLS = 16
_MAX_CALLS = 8
_THREADS = 48
# Each poll that returns more than half full raises the number of concurrent polls by this much, and
# each empty poll lowers it by 1.
_POLLS_INCREMENT = 0.125
# The consumer checks this often for a missing permission or dead-letter queue.
_RECHECK_INTERVAL = 30.0
# The consumer tries this many times to send a message to the dead-letter queue.
_MAX_DEAD_LETTER_TRIES = 5


class _Tag(Struct, eq=False):
    message_id: str
    # This is the receipt handle of the latest delivery. An older handle may not delete the message.
    handle: str
    failures: int = 0


def ask_depth(settings: SourceKeys) -> QueueDepth:
    queue = SqsQueue(settings, "source", threads=1, timeout=SILENCE_TIMEOUT)
    try:
        return within(3 * SILENCE_TIMEOUT, partial(ask_facts, queue)).depth
    except TimeoutError as error:
        raise OutageError(f"{queue.name}: {error}") from None


class SqsConsumer(PollingConsumer):
    max_hold_seconds = 4 * 3600.0  # SQS keeps a message invisible for 12 hours at most.

    def __init__(self, settings: SourceKeys) -> None:
        self._queue = SqsQueue(settings, "source", threads=_THREADS, timeout=self._max_silence())
        super().__init__(self._queue.name, _THREADS)
        self._polls = 1.0
        self._facts: Facts | None = None
        self._dead_letter_queue_name = settings.dead_letter_queue
        self._dead_letter_url = ""
        self._find_dead_letters_at = -NEVER
        self._held_by_id: dict[str, _Tag] = {}
        # This has the time at which each message's visibility timeout was last set, earliest first.
        self._hidden_at: dict[_Tag, float] = {}
        self._to_delete: deque[Held] = deque()
        self.can_reject = False

    def step(self, now: float, room: Room, *, taking: bool) -> Arrivals:
        calls = self._calls
        calls.collect(now)
        if calls.may_start("ask", now, 1):
            calls.start("ask", partial(ask_facts, self._queue), self._note_facts)
        if facts := self._facts:
            self._find_dead_letters(now, facts)
            self._extend(now, facts.visibility)
            self._finish(now)
            if taking and (self._dead_letter_url or not calls.open["find"]):
                self._receive(now, room, facts.visibility)
        self.can_reject = self._takes_rejects()
        return self._end_step(now)

    def ack(self, messages: Sequence[Held], now: float) -> None:
        self._to_delete += messages
        self._finish(now)

    def is_quiet(self) -> bool:
        return not (self._calls.open["receive"] or self._held_by_id)

    def close(self) -> None:
        self._finish_before_close(lambda: self._to_delete or self._calls.open["delete"])

    def _note_facts(self, facts: Facts) -> None:
        before = self._facts
        self._facts = facts
        depth = facts.depth
        if before and before.redrive_target != facts.redrive_target:
            self._find_dead_letters_at = -NEVER
        if depth.is_counted:
            self.depth = depth
        interval = DEPTH_INTERVAL if depth.is_counted else _RECHECK_INTERVAL
        self._calls.pause("ask", depth.at + interval)

    def _find_dead_letters(self, now: float, facts: Facts) -> None:
        def note(url: str) -> None:
            self._dead_letter_url = url
            self._find_dead_letters_at = now + _RECHECK_INTERVAL

        if now >= self._find_dead_letters_at and self._calls.may_start("find", now, 1):
            name = facts.redrive_target or self._dead_letter_queue_name
            self._calls.start("find", partial(find_dead_letters, self._queue, name), note)

    def _takes_rejects(self) -> bool:
        has_refused = isinstance(self._calls.errors.get("reject"), NeedsPersonError)
        return bool(self._dead_letter_url) and not has_refused

    def _receive(self, now: float, room: Room, visibility: int) -> None:
        """Starts as many polls as there is room for.

        Messages that wait to be deleted take up room too, in case the deletes keep failing.
        """
        unfinished = len(self._arrived) + len(self._to_delete) + len(self._to_reject)
        while self._calls.may_start("receive", now, int(self._polls)) and room.bytes > 0:
            count = room.count - unfinished - MAX_MESSAGES_PER_CALL * self._calls.open["receive"]
            if count <= 0:
                return
            call = partial(_poll, self._queue, min(count, MAX_MESSAGES_PER_CALL), visibility)
            self._calls.start("receive", call, partial(self._note_messages, now))

    def _note_messages(self, asked_at: float, messages: list[Held]) -> None:
        if len(messages) > MAX_MESSAGES_PER_CALL // 2:
            self._polls = min(self._polls + _POLLS_INCREMENT, _MAX_POLLS)
        elif not messages:
            self._polls = max(self._polls - 1, 1)
        for message in messages:
            # SQS delivers a held message again if its visibility timeout ends, as it must after 12
            # hours.
            tag = self._held_by_id.setdefault(message.tag.message_id, message.tag)
            tag.handle = message.tag.handle
            self._note_hidden(tag, time.monotonic())
            if tag is message.tag:
                self._arrived.append(message)
        if self._facts and not self._facts.depth.is_counted:
            # Without a count, only a poll that finds nothing shows that the queue is empty.
            self.depth = QueueDepth(0, held=len(self._held_by_id), at=asked_at, is_counted=False)

    def _note_hidden(self, tag: _Tag, now: float) -> None:
        self._hidden_at.pop(tag, None)
        self._hidden_at[tag] = now

    def _release(self, tag: _Tag) -> None:
        """Stops holding a message. If it was not deleted, SQS redelivers it as a duplicate."""
        self._hidden_at.pop(tag, None)
        self._held_by_id.pop(tag.message_id, None)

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
                self._calls.pause(kind, time.monotonic() + BACKOFF_AFTER_FAULT)
            then(errors)

        # This is a generator, so the call is made only when the thread lists it.
        errors = self._queue.call_for_each(operation, entries, url)
        self._calls.start(kind, lambda: list(errors), note)

    def _extend(self, now: float, visibility: int) -> None:
        times = self._hidden_at
        while self._calls.may_start("extend", now, _MAX_CALLS):
            due = takewhile(lambda tag: times[tag] + visibility / 3 <= now, times)
            tags = list(islice(due, MAX_MESSAGES_PER_CALL))
            if not tags:
                return
            for tag in tags:
                self._note_hidden(tag, now)
            entries = [_handle(tag) | {"VisibilityTimeout": visibility} for tag in tags]
            self._start_batch("extend", "change_message_visibility_batch", entries, lambda _: None)

    def _max_silence(self) -> float:
        return _POLL_SECONDS + SILENCE_TIMEOUT

    def _finish(self, now: float) -> None:
        while self._to_delete and self._calls.may_start("delete", now, _MAX_CALLS):
            group = pop_group(self._to_delete, MAX_MESSAGES_PER_CALL)
            entries = [_handle(message.tag) for message in group]
            then = partial(self._note_deleted, group, entries)
            self._start_batch("delete", "delete_message_batch", entries, then)
        if not self._takes_rejects():
            self._hand_back_rejects()
        while self._to_reject and self._calls.may_start("reject", now, _MAX_CALLS):
            self._send_to_dead_letters()

    def _note_deleted(self, group: list[Held], entries: list[BatchEntry], errors: Errors) -> None:
        for message, entry, error in zip(group, entries, errors, strict=True):
            if isinstance(error, OutageError) or entry != _handle(message.tag):
                self._to_delete.append(message)
            else:
                self._release(message.tag)

    def _send_to_dead_letters(self) -> None:
        """Sends one batch of rejected messages to the dead-letter queue, as SQS cannot reject."""
        sized = ((message, max_encoded_bytes(message.body)) for message in self._to_reject)
        group = pop_group(self._to_reject, len(next(group_for_calls(sized))))
        url = self._dead_letter_url
        keys = ("MessageGroupId", "MessageDeduplicationId") if url.endswith(".fifo") else ()
        entries = [for_sending(m.body) | dict.fromkeys(keys, m.tag.message_id) for m in group]
        then = partial(self._note_dead_lettered, group)
        self._start_batch("reject", "send_message_batch", entries, then=then, url=url)

    def _note_dead_lettered(self, group: list[Held], errors: Errors) -> None:
        for message, error in zip(group, errors, strict=True):
            message.tag.failures += 1
            if error is None:
                self._to_delete.append(message)
                self._rejected.append(message)
            elif isinstance(error, NeedsPersonError):
                self._to_reject.append(message)
                cause = str(error).removeprefix(f"{self._queue.name}: ")
                outage = NeedsPersonError(f"the SQS queue {self._dead_letter_url}", cause)
                self._calls.fail("reject", outage, _RECHECK_INTERVAL)
            elif isinstance(error, EntryError) or message.tag.failures >= _MAX_DEAD_LETTER_TRIES:
                # SQS's own redrive policy will move the message after enough redeliveries.
                self._release(message.tag)
            else:
                self._to_reject.append(message)


def _poll(queue: SqsQueue, count: int, visibility: int) -> list[Held]:
    reply = queue.call(
        "receive_message",
        MaxNumberOfMessages=count,
        WaitTimeSeconds=_POLL_SECONDS,
        VisibilityTimeout=visibility,
        MessageAttributeNames=[BASE64_ATTRIBUTE],
    )
    with queue.errors.translated():
        found = reply.get("Messages", ())
        return [Held(_Tag(m["MessageId"], m["ReceiptHandle"]), body_of(m)) for m in found]


def _handle(tag: _Tag) -> BatchEntry:
    return {"ReceiptHandle": tag.handle}
