"""Calls to one SQS queue. They block, and any thread may make them."""

import logging
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import botocore.parsers
import botocore.session
from botocore import exceptions
from botocore.config import Config

from pipeline.clients.sqs_address import SqsKeys, endpoint_of, region_of
from pipeline.common.tls import trusted_roots
from pipeline.errors import EntryError, NeedsPersonError, OutageError, first_line

T = TypeVar("T")

MOST_AT_ONCE = 10  # messages in one call
# A queue may allow a MiB, but none allows less than this for a whole call.
_BYTES_AT_ONCE = 256 * 1024
_LOGIN = "correct {where}.access_key_id and its secret, or the AWS SDK's credentials"
_REMEDIES = {
    "NonExistentQueue": "create it, or correct {where}.url; logmq declares nothing",
    "QueueDoesNotExist": "create it, or correct {where}.url; logmq declares nothing",
    "AccessDenied": "grant that in IAM",
    "NoRegion": "set {where}.region",
    "SSLError": "renew its certificate, or set {where}.ca_file",
    "Credential": _LOGIN,
    "Signature": _LOGIN,
    "Token": _LOGIN,
    "Profile": _LOGIN,
}
_ABOUT_A_MESSAGE = ("InvalidParameterValue", "InvalidMessageContents", "BatchRequestTooLong")

logging.getLogger("botocore").setLevel(logging.CRITICAL + 1)  # Its failures are all reported here.


class ThrottledError(OutageError):
    """SQS asks for fewer calls."""


class SqsQueue:
    def __init__(self, keys: SqsKeys, where: str, *, threads: int, timeout: float) -> None:
        self._keys, self._where, self._lock = keys, where, threading.Lock()
        self.name = f"the SQS queue {keys.url}"
        self._config = Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=threads,
            parameter_validation=False,
            # The second is for a kept connection that was dropped.
            retries={"mode": "standard", "total_max_attempts": 2},
        )

    @cached_property
    def url(self) -> str:
        """A URL with no account in it names a queue of the caller's own."""
        account, _, name = urlsplit(self._keys.url).path.rpartition("/")
        return self._keys.url if account else self.url_of(name)

    def url_of(self, name: str, account: str = "") -> str:
        owner = {"QueueOwnerAWSAccountId": account} if account else {}
        return str(self._call("get_queue_url", QueueName=name, **owner)["QueueUrl"])

    def call(self, operation: str, url: str = "", **parameters: object) -> Any:
        """Raises OutageError, or EntryError if a message that was sent may be the cause."""
        return self._call(operation, QueueUrl=url or self.url, **parameters)

    def call_for_each(
        self, operation: str, entries: Iterable[dict[str, object]], url: str = ""
    ) -> dict[int, dict[str, Any]]:
        """One call on several messages. Returns the failures, by index."""
        numbered = [entry | {"Id": str(index)} for index, entry in enumerate(entries)]
        reply = self.call(operation, url, Entries=numbered)
        return {int(failure["Id"]): failure for failure in reply.get("Failed", ())}

    def close_idle(self) -> None:
        if client := vars(self).get("_client"):
            client.close()  # It opens new connections as it needs them.

    def _call(self, operation: str, **parameters: object) -> Any:
        try:
            with self._lock:  # Making a client is slow.
                client = self._client
            return getattr(client, operation)(**parameters)
        except exceptions.ClientError as error:
            said = error.response.get("Error", {})
            kind, text = said.get("Code") or "", said.get("Message") or first_line(error)
            if operation.startswith("send") and kind.endswith(_ABOUT_A_MESSAGE):
                raise EntryError(text) from None
        except (exceptions.BotoCoreError, botocore.parsers.ResponseParserError) as error:
            kind, text = type(error).__name__, first_line(error)
        cause = f"{self.name}: {text.rstrip('.')}"
        for mark, remedy in _REMEDIES.items():
            if mark in kind:
                raise NeedsPersonError(cause, remedy.format(where=self._where))
        raise ThrottledError(cause) if "Throttl" in kind else OutageError(cause)

    @cached_property
    def _client(self) -> Any:
        """Not made before the first call, since the SDK may look for credentials on the network."""
        keys = self._keys
        file, folder = trusted_roots(keys.ca_file)
        return botocore.session.Session().create_client(
            "sqs",
            region_of(keys),
            endpoint_url=endpoint_of(keys),
            aws_access_key_id=keys.access_key_id or None,
            aws_secret_access_key=keys.secret_access_key or None,
            verify=file or folder,
            config=self._config,
        )


def in_calls(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Groups messages, each given with its size, so that one call can carry each group."""
    group: list[T] = []
    total = 0
    for item, size in sized:
        if group and (len(group) == MOST_AT_ONCE or total + size > _BYTES_AT_ONCE):
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group
