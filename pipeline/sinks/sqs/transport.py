"""Sends events to an SQS queue, up to ten in one call. Each event gets its own result."""

from collections.abc import Sequence
from hashlib import blake2b

from pipeline.clients.sqs import SqsQueue, group_for_calls
from pipeline.clients.sqs_address import SqsConnectionSettings
from pipeline.clients.sqs_errors import ThrottledError
from pipeline.errors import EntryError, LogmqError
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import TIMED_OUT, Sent
from pipeline.sinks.threaded import Send, ThreadedTransport

_QUEUED = Result(Outcome.ACCEPTED, "queued")
_MAX_THREADS = 32


class _Call(Send):
    def __init__(self, batch: list[Event], deadline: float) -> None:
        super().__init__(batch, deadline)
        # The key is an event's index in `batch`. An event that is not here gets the call's result.
        self.results: dict[int, Result] = {}


class SqsTransport(ThreadedTransport[_Call]):
    def __init__(self, settings: SqsConnectionSettings, requests: int, timeout: float) -> None:
        threads = min(requests, _MAX_THREADS)
        self._queue = SqsQueue(settings, "sinks[]", threads=threads, timeout=timeout)
        super().__init__(_Call, threads, timeout)
        self._is_fifo = settings.url.endswith(".fifo")
        # `collect` must return the very lists that `start` was given. Each holds one event, and the
        # key is that event's id().
        self._batches_by_event: dict[int, list[Event]] = {}

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        self._batches_by_event.update({id(batch[0]): batch for batch in batches})
        super().start(list(group_for_calls((event, event.size) for (event,) in batches)), now)

    def collect(self, now: float) -> list[Sent]:
        return [
            (self._batches_by_event.pop(id(event)), call.results.get(index, result))
            for call, result in self._ended(now)
            for index, event in enumerate(call.batch)
        ]

    def close_idle(self) -> None:
        self._queue.close_idle()

    def _send(self, call: _Call) -> Result:
        entries = [self._entry(event) for event in call.batch]
        for index, error in enumerate(self._queue.call_for_each("send_message_batch", entries)):
            call.results[index] = self._result(error) if error else _QUEUED
            if call.is_aborted:
                break  # The other events will be retried, so they must not be sent now too.
        return TIMED_OUT  # This applies only to events that have no result in `call.results`.

    def _result(self, error: LogmqError) -> Result:
        reply = str(error).removeprefix(f"{self._queue.name}: ")
        if isinstance(error, EntryError):
            return Result(Outcome.TOO_LARGE if "bytes" in reply else Outcome.REFUSED, reply)
        if isinstance(error, ThrottledError):
            return Result(Outcome.THROTTLED, reply, is_overload=True)
        return Result(Outcome.FAILED, reply)

    def _entry(self, event: Event) -> dict[str, object]:
        # SQS refuses these two characters. JSON can hold them only inside a string, where an escape
        # means the same.
        text = event.body.decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
        if not self._is_fifo:
            return {"MessageBody": text}
        group = blake2b(event.ref.destination.encode(), digest_size=16).hexdigest()
        return {"MessageBody": text, "MessageGroupId": group, "MessageDeduplicationId": event.id}
