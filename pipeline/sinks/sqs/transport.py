"""Sends events to an SQS queue, up to ten in one call. Each event gets its own result."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from pipeline.clients.failures import ThrottledError
from pipeline.clients.sqs import SqsQueue, group_for_calls
from pipeline.clients.sqs_address import SqsConnectionSettings
from pipeline.errors import EntryError, LogmqError
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.grouped import GroupedTransport

_QUEUED = Result(Outcome.ACCEPTED, "queued")
_MAX_THREADS = 32


class SqsTransport(GroupedTransport):
    def __init__(self, settings: SqsConnectionSettings, requests: int, timeout: float) -> None:
        threads = min(requests, _MAX_THREADS)
        self._queue = SqsQueue(settings, "sinks[]", threads=threads, timeout=timeout)
        super().__init__(threads, timeout)
        self._is_fifo = settings.url.endswith(".fifo")

    def close_idle(self) -> None:
        self._queue.close_idle()

    def _group(self, sized: Iterable[tuple[Event, int]]) -> Iterator[list[Event]]:
        return group_for_calls(sized)

    def _send_group(self, events: list[Event], deadline: float) -> Iterator[Result]:
        entries = [self._entry(event) for event in events]
        for error in self._queue.call_for_each("send_message_batch", entries):
            yield self._result(error) if error else _QUEUED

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
