"""Makes calls to one SQS queue. The calls block, and any thread may make them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pipeline.clients.failures import LoginError
from pipeline.clients.sqs_address import SqsConnectionSettings
from pipeline.clients.sqs_client import SqsClient
from pipeline.clients.sqs_errors import SqsErrors
from pipeline.common.groups import in_sized_groups
from pipeline.errors import EntryError, LogmqError

T = TypeVar("T")
BatchEntry = dict[str, object]

# SQS takes at most this many messages in one call.
MAX_MESSAGES_PER_CALL = 10
# Some queues allow 1 MiB in a call, but every queue allows this much.
_MAX_CALL_BYTES = 256 * 1024
_UNCONFIRMED = {"Message": "the reply does not confirm the message; is that server SQS?"}


class SqsQueue:
    """One queue. Whatever the AWS SDK raises, its methods raise as a LogmqError."""

    def __init__(
        self, settings: SqsConnectionSettings, where: str, *, threads: int, timeout: float
    ) -> None:
        self.name = f"the SQS queue {settings.url}"
        self.errors = SqsErrors(self.name, where)
        self._client = SqsClient(settings, self.errors, threads, timeout)
        self._given_url = settings.url
        self._account_path, _, self.queue_name = urlsplit(settings.url).path.rpartition("/")

    @cached_property
    def url(self) -> str:
        """Returns the queue's full URL. If the given URL has no account, SQS is asked for it."""
        return self._given_url if self._account_path else self.url_of(self.queue_name)

    def url_of(self, name: str) -> str:
        """Returns the URL of the named queue in the same account as this queue."""
        account = re.search(r"/(\d{12})$", self._account_path)
        owner = {"QueueOwnerAWSAccountId": account[1]} if account else {}
        with self.errors.translated():
            return str(self._call("get_queue_url", QueueName=name, **owner)["QueueUrl"])

    def call(self, operation: str, url: str = "", **parameters: object) -> Any:
        return self._call(operation, QueueUrl=url or self.url, **parameters)

    def call_for_each(
        self, operation: str, entries: Sequence[BatchEntry], url: str = ""
    ) -> Iterator[LogmqError | None]:
        """Makes one batch call, and yields an error or None for each message, in order.

        An EntryError means that the message itself is at fault. If SQS refuses the whole call
        because of one message, each message is sent again alone. Those calls are made only as the
        caller iterates, so the caller can stop them.
        """
        numbered = [entry | {"Id": str(index)} for index, entry in enumerate(entries)]
        try:
            with self.errors.translated():
                reply = self.call(operation, url, Entries=numbered)
                done = {success["Id"] for success in reply.get("Successful", ())}
                failures = {failure["Id"]: failure for failure in reply.get("Failed", ())}
        except LogmqError as error:
            for entry in entries:
                if isinstance(error, EntryError) and len(entries) > 1:
                    yield from self.call_for_each(operation, [entry], url)
                else:
                    yield error
            return
        for id_ in map(str, range(len(entries))):
            is_done = id_ in done and id_ not in failures
            yield None if is_done else self._error_of(failures.get(id_, _UNCONFIRMED))

    def close_idle(self) -> None:
        self._client.close_idle()

    def _error_of(self, failure: dict[str, Any]) -> LogmqError:
        code = failure.get("Code", "")
        is_at_fault = failure.get("SenderFault", False)
        text = failure.get("Message") or code
        return self.errors.of_reply(code, text, is_the_messages_fault=is_at_fault)

    def _call(self, operation: str, **parameters: object) -> Any:
        try:
            with self.errors.translated(is_about_messages="Entries" in parameters):
                return getattr(self._client.get(), operation)(**parameters)
        except LoginError:
            self._client.note_credentials_refused()
            raise


def group_for_calls(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Takes (message, size) pairs, and yields groups of messages that each fit in one call."""
    return in_sized_groups(sized, max_count=MAX_MESSAGES_PER_CALL, max_bytes=_MAX_CALL_BYTES)
