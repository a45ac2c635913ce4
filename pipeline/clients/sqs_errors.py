"""Gives each failure of SQS, or of the AWS SDK, its kind and its words."""

import contextlib
from collections.abc import Iterator

from botocore import exceptions

from pipeline.clients.failures import describe, without_quotes
from pipeline.common.text import clipped
from pipeline.errors import EntryError, LogmqError, NeedsPersonError, OutageError, first_line

_LOGIN = "correct {where}.access_key_id and its secret, or renew the AWS SDK's credentials"
_CREATE = "create it, or correct {where}.url; logmq declares nothing"
_REMEDIES = {
    "KMS": "check the queue's KMS key, and grant its use in IAM",
    "NonExistentQueue": _CREATE,
    "QueueDoesNotExist": _CREATE,
    "AccessDenied": "grant that in IAM",
    "NoRegion": "set {where}.region",
    "SSLError": "renew its certificate, or set {where}.ca_file",
    **dict.fromkeys(("Credential", "Signature", "Token", "Profile", "Config"), _LOGIN),
    **dict.fromkeys(("UnrecognizedClient", "InvalidAccessKey", "InvalidSecurity"), _LOGIN),
}
# SQS also says that a queue does not exist to a caller that may not see it.
_DENIALS = ("AccessDenied", "NonExistentQueue", "QueueDoesNotExist")
_ABOUT_A_MESSAGE = ("InvalidParameterValue", "InvalidMessageContents", "BatchRequestTooLong",
                    "ReceiptHandleIsInvalid", "MessageNotInflight")  # fmt: skip
_MOST_BYTES = 400


class ThrottledError(OutageError):
    """SQS asks for fewer calls."""


class DeniedError(NeedsPersonError):
    """The caller may not make this call on this queue, or there is no such queue."""


class LoginError(NeedsPersonError):
    """The credentials are missing, wrong or expired."""


class SqsErrors:
    """`name` is the queue's, and `where` is its section of the settings."""

    def __init__(self, name: str, where: str) -> None:
        self._name = name
        self._where = where

    @contextlib.contextmanager
    def translated(self, *, is_about_messages: bool = False) -> Iterator[None]:
        try:
            yield
        except LogmqError:
            raise
        except exceptions.ClientError as error:
            said = error.response.get("Error", {})
            code = said.get("Code") or ""
            text = said.get("Message") or first_line(error)
            is_at_fault = is_about_messages and code.endswith(_ABOUT_A_MESSAGE)
            raise self.of_reply(code, text, is_the_messages_fault=is_at_fault) from None
        except exceptions.BotoCoreError as error:
            raise self.of_reply(type(error).__name__, _words(error)) from None
        except Exception as error:
            raise self.of_reply("", describe(error)) from None

    @contextlib.contextmanager
    def signing_in(self) -> Iterator[None]:
        """botocore raises RuntimeError, OSError and more when it cannot get credentials."""
        try:
            yield
        except Exception as error:
            raise self.of_reply("Credential", f"no AWS credentials: {_words(error)}") from None

    def of_reply(self, code: str, text: str, *, is_the_messages_fault: bool = False) -> LogmqError:
        # The later lines of a refused signature repeat the session token.
        text = clipped(text.strip().partition("\n")[0], _MOST_BYTES)
        cause = f"{self._name}: {text.rstrip('.')}"
        code = code.lower()
        if "throttl" in code:
            return ThrottledError(cause)
        for mark, remedy in _REMEDIES.items():
            if mark.lower() in code:
                kind = LoginError if remedy == _LOGIN else NeedsPersonError
                kind = DeniedError if mark in _DENIALS else kind
                return kind(cause, remedy.format(where=self._where))
        return EntryError(text) if is_the_messages_fault else OutageError(cause)


def _words(error: Exception) -> str:
    if isinstance(error, exceptions.ConnectionError):  # It quotes only the endpoint.
        return first_line(error)
    is_botocores = isinstance(error, exceptions.BotoCoreError | exceptions.ClientError)
    return without_quotes(first_line(error)) if is_botocores else describe(error)
