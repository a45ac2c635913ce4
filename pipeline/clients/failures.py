"""Names the failures that clients share, and describes a library's errors without secrets."""

import re

from pipeline.common.section import MASK
from pipeline.common.text import clipped
from pipeline.errors import NeedsPersonError, OutageError, first_line

_QUOTED = re.compile(r"""(?<!\w)b?['"].*|\w+://\S+""")
_MAX_BYTES = 300


class ThrottledError(OutageError):
    """The service asks for fewer calls."""


class DeniedError(NeedsPersonError):
    """IAM does not allow the call. SQS also says so of a queue that does not exist."""


class LoginError(NeedsPersonError):
    """The credentials are missing, wrong or expired."""


def mask_quoted_values(text: str) -> str:
    """Masks URLs, and everything from the first quotation mark on.

    A library quotes the value that it could not use, and that value may be a secret.
    """
    return clipped(_QUOTED.sub(MASK, text), _MAX_BYTES)


def describe(error: BaseException) -> str:
    """Returns one line about the error that is safe to log."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {mask_quoted_values(first_line(error))}"
