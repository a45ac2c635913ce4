"""Publishes to one Pub/Sub topic. The calls block, and any thread may make them."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from pipeline.clients.pubsub_address import describe_path
from pipeline.clients.pubsub_client import LIST_TOPIC_SUBSCRIPTIONS, PUBLISH, PubSubClient
from pipeline.clients.pubsub_errors import PubSubErrors, TooLargeError
from pipeline.common.groups import in_sized_groups
from pipeline.errors import EntryError, LogmqError, OutageError

T = TypeVar("T")

_MAX_MESSAGE_BYTES = 10_000_000
# Google allows 1,000 messages and 10 MB in a call. A call of 1 MB ends in time on a slow link too.
_MAX_CALL_MESSAGES = 1000
_MAX_CALL_BYTES = 1_000_000


class Topic:
    """One topic. Whatever the client raises, its methods raise as a LogmqError."""

    def __init__(self, client: PubSubClient, path: str, setting: str) -> None:
        self.name = describe_path(path)
        self._client = client
        self._path = path
        self._errors = PubSubErrors(self.name, setting, "roles/pubsub.publisher")

    def publish(
        self, bodies: Sequence[bytes], deadline: float, attributes: Mapping[str, str] | None = None
    ) -> Iterator[LogmqError | None]:
        """Publishes a group from `group_for_calls`, and yields an error or None for each message.

        An EntryError means that the message itself is at fault. Pub/Sub refuses a whole call for
        one such message, so each half is then sent again, until that message is alone. Those calls
        are made only as the caller iterates, so the caller can stop them.
        """
        try:
            self._publish(bodies, deadline, attributes)
        except LogmqError as error:
            if isinstance(error, EntryError) and len(bodies) > 1:
                half = len(bodies) // 2
                yield from self.publish(bodies[:half], deadline, attributes)
                yield from self.publish(bodies[half:], deadline, attributes)
            else:
                yield from [error] * len(bodies)
        else:
            yield from [None] * len(bodies)

    def check_publishing(self, timeout: float) -> None:
        """Raises OutageError if the topic is missing, or IAM does not let logmq publish to it."""
        # A call without messages publishes nothing, and Google refuses it as invalid.
        with contextlib.suppress(EntryError), self._errors.translated(is_about_messages=True):
            self._client.call(PUBLISH, self._path, timeout)

    def subscriptions(self, timeout: float) -> list[str]:
        """Returns the paths of the topic's subscriptions, or the first page of them."""
        with self._errors.translated():
            reply = self._client.call(LIST_TOPIC_SUBSCRIPTIONS, self._path, timeout)
            return list(reply.subscriptions)

    def _publish(
        self, bodies: Sequence[bytes], deadline: float, attributes: Mapping[str, str] | None
    ) -> None:
        size = max(map(len, bodies))
        if size > _MAX_MESSAGE_BYTES:
            raise TooLargeError(f"{size:,} bytes, and Pub/Sub takes {_MAX_MESSAGE_BYTES:,}")
        messages = [{"data": body, "attributes": attributes} for body in bodies]
        with self._errors.translated(is_about_messages=True):
            # Signing in may take time, and nothing may be published after the deadline.
            self._client.sign_in()
            timeout = deadline - time.monotonic()
            reply = self._client.call(PUBLISH, self._path, timeout, messages=messages)
        if len(reply.message_ids) != len(bodies):
            raise OutageError(f"{self.name}: the reply does not confirm the messages")


def group_for_calls(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Takes (message, size) pairs, and yields groups of messages that each fit in one call."""
    return in_sized_groups(sized, max_count=_MAX_CALL_MESSAGES, max_bytes=_MAX_CALL_BYTES)
