"""Translates failures of SQS and of the AWS SDK into logmq's errors, with advice."""

import contextlib
from collections.abc import Iterator

from botocore import exceptions

from pipeline.clients.failures import (
    DeniedError,
    LoginError,
    ThrottledError,
    describe,
    mask_quoted_values,
)
from pipeline.common.text import clipped
from pipeline.errors import EntryError, LogmqError, NeedsPersonError, OutageError, first_line

_FIX_LOGIN = "correct {where}.access_key_id and its secret, or renew the AWS SDK's credentials"
_CREATE_QUEUE = "create it, or correct {where}.url; logmq does not create it"
# The first key that occurs in an error's code picks the advice.
_REMEDIES = {
    "KMS": "check the queue's KMS key, and grant its use in IAM",
    "NonExistentQueue": _CREATE_QUEUE,
    "QueueDoesNotExist": _CREATE_QUEUE,
    "AccessDenied": "grant that in IAM",
    "NoRegion": "set {where}.region",
    "SSLError": "renew the server's certificate, or set {where}.ca_file",
    **dict.fromkeys(("Credential", "Signature", "Token", "Profile", "Config"), _FIX_LOGIN),
    **dict.fromkeys(("UnrecognizedClient", "InvalidAccessKey", "InvalidSecurity"), _FIX_LOGIN),
}
# If a caller may not see a queue, SQS tells it that the queue does not exist.
_DENIALS = ("AccessDenied", "NonExistentQueue", "QueueDoesNotExist")
_MESSAGE_FAULTS = ("InvalidParameterValue", "InvalidMessageContents", "BatchRequestTooLong",
                   "ReceiptHandleIsInvalid", "MessageNotInflight")  # fmt: skip
_MAX_TEXT_BYTES = 400


class SqsErrors:
    """Builds errors for one queue. `name` names the queue, and `where` its settings section."""

    def __init__(self, name: str, where: str) -> None:
        self._name = name
        self._where = where

    @contextlib.contextmanager
    def translated(self, *, is_about_messages: bool = False) -> Iterator[None]:
        """Turns any exception into a LogmqError.

        Only a call that `is_about_messages` can raise EntryError, which blames a message.
        """
        try:
            yield
        except LogmqError:
            raise
        except exceptions.ClientError as error:
            details = error.response.get("Error", {})
            code = details.get("Code") or ""
            text = details.get("Message") or first_line(error)
            is_at_fault = is_about_messages and code.endswith(_MESSAGE_FAULTS)
            raise self.of_reply(code, text, is_the_messages_fault=is_at_fault) from None
        except exceptions.BotoCoreError as error:
            raise self.of_reply(type(error).__name__, _safe_text(error)) from None
        except Exception as error:
            raise self.of_reply("", describe(error)) from None

    @contextlib.contextmanager
    def signing_in(self) -> Iterator[None]:
        """Turns any exception into a LoginError.

        botocore raises RuntimeError, OSError and others when it cannot get credentials.
        """
        try:
            yield
        except Exception as error:
            raise self.of_reply("Credential", f"no AWS credentials: {_safe_text(error)}") from None

    def of_reply(self, code: str, text: str, *, is_the_messages_fault: bool = False) -> LogmqError:
        """Returns the error for an SQS error code and its message."""
        # Only the first line is kept. For a bad signature, later lines quote the session token.
        text = clipped(text.strip().partition("\n")[0], _MAX_TEXT_BYTES)
        cause = f"{self._name}: {text.rstrip('.')}"
        code = code.lower()
        if "throttl" in code:
            return ThrottledError(cause)
        for fragment, remedy in _REMEDIES.items():
            if fragment.lower() in code:
                kind = LoginError if remedy == _FIX_LOGIN else NeedsPersonError
                kind = DeniedError if fragment in _DENIALS else kind
                return kind(cause, remedy.format(where=self._where))
        return EntryError(text) if is_the_messages_fault else OutageError(cause)


def _safe_text(error: Exception) -> str:
    """Returns one line about the error, with any value that may be a secret masked."""
    if isinstance(error, exceptions.ConnectionError):  # This quotes only the endpoint's URL.
        return first_line(error)
    is_from_botocore = isinstance(error, exceptions.BotoCoreError | exceptions.ClientError)
    return mask_quoted_values(first_line(error)) if is_from_botocore else describe(error)
