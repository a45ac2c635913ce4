"""Sends events to an SQS queue, several to a call, each with a result of its own."""

from collections.abc import Sequence
from hashlib import blake2b

from pipeline.clients.sqs import SqsQueue, ThrottledError, in_calls
from pipeline.clients.sqs_address import SqsKeys
from pipeline.errors import EntryError, OutageError
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.interface import Sent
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
        super().__init__(_Call, threads, timeout)
        self._queue = SqsQueue(keys, "sinks[]", threads=threads, timeout=timeout)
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
        try:
            self._send_some(call, range(len(call.batch)))
        except OutageError as error:
            outcome = Outcome.THROTTLED if isinstance(error, ThrottledError) else Outcome.FAILED
            reply = str(error).removeprefix(f"{self._queue.name}: ")
            return Result(outcome, reply, is_overload=outcome is Outcome.THROTTLED)
        return _QUEUED

    def _send_some(self, call: _Call, indexes: range) -> None:
        entries = [self._entry(call.batch[index]) for index in indexes]
        try:
            failures = self._queue.call_for_each("send_message_batch", entries)
        except EntryError as error:
            if len(indexes) > 1:
                for index in indexes:
                    self._send_some(call, range(index, index + 1))
                return
            failures = {0: {"SenderFault": True, "Message": str(error)}}
        for place, index in enumerate(indexes):
            failure = failures.get(place)
            call.results[index] = _QUEUED if failure is None else _result(failure)

    def _entry(self, event: Event) -> dict[str, object]:
        # SQS refuses these two characters. In JSON they can stand only in a string.
        text = event.body.decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
        if not self._is_fifo:
            return {"MessageBody": text}
        group = blake2b(event.ref.destination.encode(), digest_size=16).hexdigest()
        return {"MessageBody": text, "MessageGroupId": group, "MessageDeduplicationId": event.id}


def _result(failure: dict[str, object]) -> Result:
    text = str(failure.get("Message") or failure.get("Code"))
    if "Throttl" in str(failure.get("Code")):
        return Result(Outcome.THROTTLED, text, is_overload=True)
    if not failure["SenderFault"]:
        return Result(Outcome.FAILED, text)
    return Result(Outcome.TOO_LARGE if "bytes" in text else Outcome.REFUSED, text)
