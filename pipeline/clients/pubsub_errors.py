"""Translates the failures of Pub/Sub into logmq's errors, with advice."""

import contextlib
import re
from collections.abc import Iterator

from grpc import RpcError, StatusCode

from pipeline.clients.failures import DeniedError, LoginError, ThrottledError, describe
from pipeline.clients.pubsub_credentials import CredentialsError
from pipeline.common.text import clipped
from pipeline.errors import EntryError, LogmqError, NeedsPersonError, OutageError

_MAX_TEXT_BYTES = 400
_TOO_LARGE = re.compile(r"larger than max|too large|size exceeds", re.IGNORECASE)
_BAD_NAME = re.compile(r"invalid (resource|\[\w+\]) name", re.IGNORECASE)
_BAD_CERTIFICATE = re.compile(r"certificate|peer name|verification", re.IGNORECASE)


class NoAnswerError(OutageError):
    """The call's deadline has passed."""


class SlowReplyError(OutageError):
    """The call's deadline passed while its reply was arriving."""


class UnavailableError(OutageError):
    """Pub/Sub cannot be reached, or sheds load."""


class TooLargeError(EntryError):
    """A message is larger than Pub/Sub allows."""


class PubSubErrors:
    """Builds the errors for one subscription or topic.

    `name` names it in messages, `setting` is the dotted key that chose it, such as "source.url",
    and `role` is the IAM role that logmq needs on it.
    """

    def __init__(self, name: str, setting: str, role: str) -> None:
        self._name = name
        self._setting = setting
        self._where = setting.partition(".")[0]
        self._role = role

    @contextlib.contextmanager
    def translated(self, *, is_about_messages: bool = False) -> Iterator[None]:
        """Turns any exception into a LogmqError.

        Only a call that `is_about_messages` can raise EntryError, which blames a message.
        """
        try:
            yield
        except CredentialsError as error:
            raise self._login_error(f"{self._name}: {error}") from None
        except SlowReplyError:
            cause = "the network is too slow to bring its messages in time"
            raise SlowReplyError(f"{self._name}: {cause}") from None
        except LogmqError as error:
            raise OutageError(f"{self._name}: {error}") from None
        except RpcError as error:
            text = (error.details() or error.code().name).strip().partition("\n")[0]
            text = clipped(text.rstrip("."), _MAX_TEXT_BYTES)
            refusal = _refusal(error.code(), text) if is_about_messages else None
            raise refusal or self._outage(error.code(), text) from None
        except Exception as error:
            raise OutageError(f"{self._name}: {describe(error)}") from None

    def _outage(self, code: StatusCode, text: str) -> OutageError:
        cause = f"{self._name}: {text}"
        match code:
            case StatusCode.NOT_FOUND:
                remedy = f"create it, or correct {self._setting}; logmq does not create it"
                return NeedsPersonError(f"{self._name}: not found", remedy)
            case StatusCode.INVALID_ARGUMENT if _BAD_NAME.search(text):
                return NeedsPersonError(cause, f"correct {self._setting}")
            case StatusCode.PERMISSION_DENIED:
                return DeniedError(cause, f"check its name, and grant {self._role} on it in IAM")
            case StatusCode.UNAUTHENTICATED:
                return self._login_error(cause)
            case StatusCode.FAILED_PRECONDITION:
                return NeedsPersonError(cause, "check its settings and its KMS key in Google Cloud")
            case StatusCode.RESOURCE_EXHAUSTED:
                return ThrottledError(cause)
            case StatusCode.DEADLINE_EXCEEDED:
                return NoAnswerError(f"{self._name} does not answer")
            case StatusCode.UNAVAILABLE if _BAD_CERTIFICATE.search(text):
                return NeedsPersonError(cause, f"check {self._where}.endpoint and its ca_file")
            case StatusCode.UNAVAILABLE:
                return UnavailableError(cause)
        return OutageError(cause)

    def _login_error(self, cause: str) -> LoginError:
        remedy = f"correct {self._where}.credentials or its file, or Google's default credentials"
        return LoginError(cause, remedy)


def _refusal(code: StatusCode, text: str) -> EntryError | None:
    """Returns the error for a status that blames a message, or else None."""
    # gRPC itself reports a request that is too large with the code that Google uses for a quota.
    is_refusal = code in (StatusCode.INVALID_ARGUMENT, StatusCode.RESOURCE_EXHAUSTED)
    if is_refusal and _TOO_LARGE.search(text):
        return TooLargeError(text)
    if code is StatusCode.INVALID_ARGUMENT and not _BAD_NAME.search(text):
        return EntryError(text)
    return None
