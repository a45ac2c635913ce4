"""Consumes an SQS queue, and keeps what it holds invisible."""

import base64
import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any, TypeVar

from msgspec import Struct

from pipeline.clients.sqs import MOST_AT_ONCE, SqsQueue, in_calls
from pipeline.common.threads import Threads, within
from pipeline.errors import EntryError, OutageError
from pipeline.flow import NEVER
from pipeline.flow.relay import Held
from pipeline.sources.interface import (
    DEPTH_INTERVAL,
    REST_AFTER_FAULT,
    SILENCE,
    Arrivals,
    Consumer,
    QueueDepth,
    Room,
)
from pipeline.sources.settings import SourceSettings

T = TypeVar("T")

# A poll that is abandoned still takes messages, so a stop or a pause must be able to sit it out.
_POLL_SECONDS = 2
_MOST_POLLS, _THREADS = 16, 48
_POLLS_PER_CATCH = 0.125  # More polls at once are started only while they come back well filled.
_LEAST_VISIBILITY, _MOST_VISIBILITY = 10, 60  # A crash leaves messages unseen for that long.
_ENCODED = "base64encoded"  # an attribute of a message whose body is not UTF-8
_CLOSE_TIMEOUT = 1.0


class _Tag(Struct, frozen=True):
    handle: str
    message_id: str


class _Facts(Struct, frozen=True):
    depth: QueueDepth
    visibility: int
    dead_letters: str  # that queue's ARN, if there is one


def ask_depth(settings: SourceSettings) -> QueueDepth:
    queue = SqsQueue(settings, "source", threads=1, timeout=SILENCE)
    try:
        return within(3 * SILENCE, partial(_ask, queue)).depth
    except TimeoutError as error:
        raise OutageError(f"{queue.name}: {error}") from None


def consume(settings: SourceSettings, most: Room) -> Consumer:
    return SqsConsumer(settings)


def _ask(queue: SqsQueue) -> _Facts:
    began = time.monotonic()
    found = queue.call("get_queue_attributes", AttributeNames=["All"])["Attributes"]
    visible, delayed, held = (
        int(found.get(f"ApproximateNumberOfMessages{kind}", 0))
        for kind in ("", "Delayed", "NotVisible")
    )
    return _Facts(
        QueueDepth(visible + delayed, held=held, at=began),
        min(max(int(found.get("VisibilityTimeout", 0)), _LEAST_VISIBILITY), _MOST_VISIBILITY),
        json.loads(found.get("RedrivePolicy") or "{}").get("deadLetterTargetArn", ""),
    )


class SqsConsumer:
    longest_hold = 4 * 3600.0  # SQS keeps a message invisible for 12 hours at most.

    def __init__(self, settings: SourceSettings) -> None:
        self._queue = SqsQueue(
            settings, "source", threads=_THREADS, timeout=_POLL_SECONDS + SILENCE
        )
        self._threads = Threads[Callable[[], None]](_THREADS)
        self._facts: _Facts | None = None
        self._arrived: list[Held] = []
        self._hidden_at: dict[_Tag, float] = {}  # when each was last hidden, the earliest first
        self._to_delete: deque[Held] = deque()
        self._to_reject: deque[Held] = deque()
        self._open = dict.fromkeys(("ask", "receive", "extend", "delete", "reject"), 0)
        self._rest_until = dict.fromkeys(self._open, -NEVER)
        self._errors: dict[str, OutageError] = {}
        self._polls, self._heard_at = 1.0, time.monotonic()
        self._dead_letter_urls: dict[str, str] = {}
        self.outage: OutageError | None = None
        self.depth: QueueDepth | None = None
        self.can_reject = False

    def fileno(self) -> int:
        return self._threads.fileno()

    def wake_at(self) -> float:
        return NEVER  # Each beat is soon enough for its timers.

    def step(self, now: float, room: Room, *, taking: bool) -> Arrivals:
        self._collect()
        if self._may_start("ask", now, 1):
            self._start("ask", partial(_ask, self._queue), self._note_facts)
        if facts := self._facts:
            self._extend(now, facts.visibility)
            self._finish(now)
            if taking:
                self._receive(now, room, facts.visibility)
        is_silent = now - self._heard_at > _POLL_SECONDS + SILENCE
        silence = OutageError(f"{self._queue.name} does not answer") if is_silent else None
        self.outage = next(iter(self._errors.values()), silence)
        self.can_reject = bool(facts and facts.dead_letters and "reject" not in self._errors)
        arrived, self._arrived = self._arrived, []
        return Arrivals(arrived)

    def ack(self, messages: Sequence[Held], now: float) -> None:
        self._to_delete += messages
        self._finish(now)

    def reject(self, messages: Sequence[Held], now: float) -> None:
        self._to_reject += messages
        self._finish(now)

    def is_quiet(self) -> bool:
        return not (self._open["receive"] or self._hidden_at)

    def close(self) -> None:
        give_up_at = time.monotonic() + _CLOSE_TIMEOUT
        while (self._to_delete or self._open["delete"]) and (now := time.monotonic()) < give_up_at:
            time.sleep(0.01)
            self._collect()
            self._finish(now)

    def _collect(self) -> None:
        for future in self._threads.ended():
            future.result()()

    def _may_start(self, kind: str, now: float, most: int = _MOST_POLLS // 2) -> bool:
        return self._open[kind] < most and now >= self._rest_until[kind]

    def _start(
        self,
        kind: str,
        call: Callable[[], T],
        then: Callable[[T], None],
        undo: Callable[[], object] = lambda: None,
    ) -> None:
        """`call` runs on a thread. `then` gets its result in `step`; after a failure, `undo`."""

        def end(result: T | OutageError) -> None:
            self._open[kind] -= 1
            self._heard_at = time.monotonic()
            if isinstance(result, OutageError):
                self._errors[kind] = result
                self._rest_until[kind] = self._heard_at + REST_AFTER_FAULT
                undo()
            else:
                self._errors.pop(kind, None)
                then(result)

        def run() -> Callable[[], None]:
            try:
                return partial(end, call())
            except OutageError as error:
                return partial(end, error)
            except EntryError as error:
                return partial(end, OutageError(f"{self._queue.name}: {error}"))

        self._open[kind] += 1
        self._threads.start(run)

    def _note_facts(self, facts: _Facts) -> None:
        self._facts, self.depth = facts, facts.depth
        self._rest_until["ask"] = facts.depth.at + DEPTH_INTERVAL
        for kind in [kind for kind in self._errors if self._rest_until[kind] < facts.depth.at - 5]:
            del self._errors[kind]  # No such call is needed any more.

    def _receive(self, now: float, room: Room, visibility: int) -> None:
        """Messages that are yet to be deleted take room too, in case that keeps failing."""
        unfinished = len(self._arrived) + len(self._to_delete) + len(self._to_reject)
        while self._may_start("receive", now, int(self._polls)) and room.bytes > 0:
            count = room.count - unfinished - MOST_AT_ONCE * self._open["receive"]
            if count <= 0:
                return
            call = partial(
                self._queue.call,
                "receive_message",
                MaxNumberOfMessages=min(count, MOST_AT_ONCE),
                WaitTimeSeconds=_POLL_SECONDS,
                VisibilityTimeout=visibility,
                MessageAttributeNames=[_ENCODED],
            )
            self._start("receive", call, self._note_messages)

    def _note_messages(self, reply: Any) -> None:
        messages = reply.get("Messages", ())
        change = _POLLS_PER_CATCH if len(messages) > MOST_AT_ONCE // 2 else 0 if messages else -1
        self._polls = min(max(self._polls + change, 1), _MOST_POLLS)
        for message in messages:
            is_encoded = _ENCODED in message.get("MessageAttributes", ())
            tag = _Tag(message["ReceiptHandle"], message["MessageId"])
            self._hidden_at[tag] = time.monotonic()
            self._arrived.append(Held(tag, _body(message["Body"], is_encoded)))

    def _extend(self, now: float, visibility: int) -> None:
        times = self._hidden_at
        while self._may_start("extend", now):
            due = takewhile(lambda tag: times[tag] + visibility / 3 <= now, times)
            if not (tags := list(islice(due, MOST_AT_ONCE))):
                return
            for tag in tags:
                del times[tag]
                times[tag] = now
            entries = [{"ReceiptHandle": t.handle, "VisibilityTimeout": visibility} for t in tags]
            call = partial(self._queue.call_for_each, "change_message_visibility_batch", entries)
            self._start("extend", call, lambda _: None)

    def _finish(self, now: float) -> None:
        while self._to_delete and self._may_start("delete", now):
            group = _pop(self._to_delete, MOST_AT_ONCE)
            entries = [{"ReceiptHandle": message.tag.handle} for message in group]
            call = partial(self._queue.call_for_each, "delete_message_batch", entries)
            undo = partial(self._to_delete.extend, group)
            self._start("delete", call, partial(self._note_deleted, group), undo)
        while self._to_reject and self._may_start("reject", now):
            sized = ((message, len(message.body)) for message in self._to_reject)
            group = _pop(self._to_reject, len(next(in_calls(sized))))
            undo = partial(self._to_reject.extend, group)
            self._start("reject", partial(self._move, group), self._to_delete.extend, undo)

    def _note_deleted(self, group: list[Held], failures: dict[int, Any]) -> None:
        for index, message in enumerate(group):
            if index in failures and not failures[index]["SenderFault"]:
                self._to_delete.append(message)
            else:  # With a handle that has lapsed it comes again, and is found to be a copy.
                self._hidden_at.pop(message.tag, None)

    def _move(self, group: list[Held]) -> list[Held]:
        """SQS has no call that rejects, so this sends them to the dead-letter queue."""
        arn = self._facts.dead_letters if self._facts else ""
        if not arn:
            raise OutageError(f"{self._queue.name} no longer has a dead-letter queue")
        *_, account, name = arn.split(":")
        if arn not in self._dead_letter_urls:
            self._dead_letter_urls[arn] = self._queue.url_of(name, account)
        entries = [_for_sending(message, is_fifo=name.endswith(".fifo")) for message in group]
        url = self._dead_letter_urls[arn]
        for failure in self._queue.call_for_each("send_message_batch", entries, url).values():
            raise OutageError(f"the SQS queue {name}: {failure.get('Message', failure['Code'])}")
        return group


def _pop(queue: deque[Held], most: int) -> list[Held]:
    return [queue.popleft() for _ in range(min(most, len(queue)))]


def _body(text: str, is_encoded: bool) -> bytes:
    try:
        return base64.b64decode(text, validate=True) if is_encoded else text.encode()
    except ValueError:
        return text.encode(errors="backslashreplace")


def _for_sending(message: Held, *, is_fifo: bool) -> dict[str, object]:
    """It has been parsed, so it is UTF-8."""
    entry: dict[str, object] = {"MessageBody": message.body.decode()}
    ids = dict.fromkeys(("MessageGroupId", "MessageDeduplicationId"), message.tag.message_id)
    return entry | ids if is_fifo else entry
