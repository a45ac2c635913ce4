"""Calls to one SQS queue. They block, and any thread may make them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pipeline.clients.sqs_address import SqsKeys
from pipeline.clients.sqs_client import SqsClient
from pipeline.clients.sqs_errors import LoginError, SqsErrors
from pipeline.errors import EntryError, LogmqError

T = TypeVar("T")
BatchEntry = dict[str, object]

MOST_AT_ONCE = 10  # messages in one call
# A queue may allow a MiB, but none allows less than this for a whole call.
_BYTES_AT_ONCE = 256 * 1024
_UNCONFIRMED = {"Message": "the reply does not confirm it; is that server SQS?"}


class SqsQueue:
    """Its calls raise OutageError, whatever the SDK raises."""

    def __init__(self, keys: SqsKeys, where: str, *, threads: int, timeout: float) -> None:
        self.name = f"the SQS queue {keys.url}"
        self.errors = SqsErrors(self.name, where)
        self._client = SqsClient(keys, self.errors, threads, timeout)
        self._given_url = keys.url
        self._folder, _, self.queue_name = urlsplit(keys.url).path.rpartition("/")

    @cached_property
    def url(self) -> str:
        """A URL with no account in it names a queue of the caller's own."""
        return self._given_url if self._folder else self.url_of(self.queue_name)

    def url_of(self, name: str) -> str:
        """Of a queue in the same account as this one."""
        account = re.search(r"/(\d{12})$", self._folder)
        owner = {"QueueOwnerAWSAccountId": account[1]} if account else {}
        with self.errors.translated():
            return str(self._call("get_queue_url", QueueName=name, **owner)["QueueUrl"])

    def call(self, operation: str, url: str = "", **parameters: object) -> Any:
        return self._call(operation, QueueUrl=url or self.url, **parameters)

    def call_for_each(
        self, operation: str, entries: Sequence[BatchEntry], url: str = ""
    ) -> Iterator[LogmqError | None]:
        """Makes one call on several messages, and yields each one's error, if any, in order.

        It is an EntryError if that message is at fault. Where SQS refuses the whole call for one
        message, each goes again alone, as it is asked for.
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
            self._client.note_refusal()
            raise


def in_calls(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Groups messages, each given with its size, so that one call can carry each group."""
    group: list[T] = []
    total = 0
    for item, size in sized:
        if group and (len(group) == MOST_AT_ONCE or total + size > _BYTES_AT_ONCE):
            yield group
            group = []
            total = 0
        group.append(item)
        total += size
    if group:
        yield group
