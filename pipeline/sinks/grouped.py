"""A base for transports that put several events in one call, and get a result for each event."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from pipeline.flow.work import Event, Result
from pipeline.sinks.interface import TIMED_OUT, Sent
from pipeline.sinks.threaded import Send, ThreadedTransport


class _Call(Send):
    def __init__(self, batch: list[Event], deadline: float) -> None:
        super().__init__(batch, deadline)
        # The key is an event's index in `batch`. An event that is not here gets the call's result.
        self.results: dict[int, Result] = {}


class GroupedTransport(ThreadedTransport[_Call]):
    """Takes batches of one event each, and groups those that start together."""

    def __init__(self, threads: int, timeout: float) -> None:
        super().__init__(_Call, threads, timeout)
        # `collect` must return the very lists that `start` was given. Each holds one event, and the
        # key is that event's id().
        self._batches_by_event: dict[int, list[Event]] = {}

    @abstractmethod
    def _group(self, sized: Iterable[tuple[Event, int]]) -> Iterator[list[Event]]:
        """Takes (event, bytes) pairs, and yields groups of events that each fit in one call."""

    @abstractmethod
    def _send_group(self, events: list[Event], deadline: float) -> Iterator[Result]:
        """Sends a group, on a worker thread, and yields each event's result in order."""

    def start(self, batches: Sequence[list[Event]], now: float) -> None:
        self._batches_by_event.update({id(batch[0]): batch for batch in batches})
        sized = ((event, len(event.body)) for (event,) in batches)
        super().start(list(self._group(sized)), now)

    def collect(self, now: float) -> list[Sent]:
        return [
            (self._batches_by_event.pop(id(event)), call.results.get(index, result))
            for call, result in self._ended(now)
            for index, event in enumerate(call.batch)
        ]

    def _send(self, call: _Call) -> Result:
        for index, result in enumerate(self._send_group(call.batch, call.deadline)):
            call.results[index] = result
            if call.is_aborted:
                break  # The other events will be retried, so they must not be sent now too.
        return TIMED_OUT  # This applies only to events that have no result in `call.results`.
