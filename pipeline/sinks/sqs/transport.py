"""Sends events to an SQS queue, several to a call, each with a result of its own."""

from collections.abc import Sequence
from hashlib import blake2b

from pipeline.clients.sqs import SqsQueue, in_calls
from pipeline.clients.sqs_address import SqsKeys
from pipeline.clients.sqs_errors import ThrottledError
from pipeline.errors import EntryError, LogmqError
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import TIMED_OUT, Sent
from pipeline.sinks.threaded import Send, ThreadedTransport

_QUEUED = Result(Outcome.ACCEPTED, "queued")
_MOST_THREADS = 32


class _Call(Send):
    def __init__(self, batch: list[Event], deadline: float) -> None:
        super().__init__(batch, deadline)
        self.results: dict[int, Result] = {}  # by index, where it is not the call's own


class SqsTransport(ThreadedTransport[_Call]):
    def __init__(self, keys: SqsKeys, requests: int, timeout: float) -> None:
        threads = min(requests, _MOST_THREADS)
        self._queue = SqsQueue(keys, "sinks[]", threads=threads, timeout=timeout)
        super().__init__(_Call, threads, timeout)
        self._is_fifo = keys.url.endswith(".fifo")
        self._batches: dict[int, list[Event]] = {}  # by the id() of each one's event

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        self._batches.update({id(batch[0]): batch for batch in batches})
        super().start(list(in_calls((event, event.size) for (event,) in batches)), now)

    def collect(self, now: float) -> list[Sent]:
        return [
            (self._batches.pop(id(event)), call.results.get(index, result))
            for call, result in self._ended(now)
            for index, event in enumerate(call.batch)
        ]

    def close_idle(self) -> None:
        self._queue.close_idle()

    def _send(self, call: _Call) -> Result:
        entries = [self._entry(event) for event in call.batch]
        for index, error in enumerate(self._queue.call_for_each("send_message_batch", entries)):
            call.results[index] = self._result(error) if error else _QUEUED
            if call.is_aborted:  # The rest are retried, so they must not be sent now too.
                break
        return TIMED_OUT  # It stands only for those that have no result of their own.

    def _result(self, error: LogmqError) -> Result:
        reply = str(error).removeprefix(f"{self._queue.name}: ")
        if isinstance(error, EntryError):
            return Result(Outcome.TOO_LARGE if "bytes" in reply else Outcome.REFUSED, reply)
        if isinstance(error, ThrottledError):
            return Result(Outcome.THROTTLED, reply, is_overload=True)
        return Result(Outcome.FAILED, reply)

    def _entry(self, event: Event) -> dict[str, object]:
        # SQS refuses these two characters. In JSON they can stand only in a string.
        text = event.body.decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
        if not self._is_fifo:
            return {"MessageBody": text}
        group = blake2b(event.ref.destination.encode(), digest_size=16).hexdigest()
        return {"MessageBody": text, "MessageGroupId": group, "MessageDeduplicationId": event.id}
