"""Describes unexpected errors from client libraries, without revealing secrets."""

import re

from pipeline.common.section import MASK
from pipeline.common.text import clipped
from pipeline.errors import first_line

_QUOTED = re.compile(r"""(?<!\w)b?['"].*|\w+://\S+""")
_MAX_BYTES = 300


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
