"""Publishes events to a Pub/Sub topic, many in one call. Each event gets its own result."""

from collections.abc import Iterable, Iterator

from pipeline.clients.failures import ThrottledError
from pipeline.clients.pubsub_address import PubSubConnectionSettings, path_of
from pipeline.clients.pubsub_client import PubSubClient
from pipeline.clients.pubsub_errors import NoAnswerError, TooLargeError, UnavailableError
from pipeline.clients.pubsub_topic import Topic, group_for_calls
from pipeline.errors import EntryError, LogmqError
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.grouped import GroupedTransport
from pipeline.sinks.interface import TIMED_OUT

_PUBLISHED = Result(Outcome.ACCEPTED, "published")
_MAX_THREADS = 32


class PubSubTransport(GroupedTransport):
    def __init__(self, settings: PubSubConnectionSettings, requests: int, timeout: float) -> None:
        client = PubSubClient(settings, "sinks[]")
        self._topic = Topic(client, path_of(settings.url, "topic"), "sinks[].url")
        super().__init__(min(requests, _MAX_THREADS), timeout)

    def _group(self, sized: Iterable[tuple[Event, int]]) -> Iterator[list[Event]]:
        return group_for_calls(sized)

    def _send_group(self, events: list[Event], deadline: float) -> Iterator[Result]:
        for error in self._topic.publish([event.body for event in events], deadline):
            yield _result(error) if error else _PUBLISHED


def _result(error: LogmqError) -> Result:
    match error:
        case TooLargeError():
            return Result(Outcome.TOO_LARGE, str(error))
        case EntryError():
            return Result(Outcome.REFUSED, str(error))
        case ThrottledError():
            return Result(Outcome.THROTTLED, str(error), is_overload=True)
        case NoAnswerError():
            return TIMED_OUT
    return Result(Outcome.FAILED, str(error), is_overload=isinstance(error, UnavailableError))
