"""Words for an error that a client library was not expected to raise."""

import re

from pipeline.common.section import MASK
from pipeline.common.text import clipped
from pipeline.errors import first_line

_QUOTED = re.compile(r"""(?<!\w)b?['"].*|\w+://\S+""")
_MOST_BYTES = 300


def without_quotes(text: str) -> str:
    """A library quotes the value that it could not use, and that may be a secret."""
    return clipped(_QUOTED.sub(MASK, text), _MOST_BYTES)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {without_quotes(first_line(error))}"
