r"""Lets msgspec take apart JSON that holds lone surrogates, and keeps each token as written.

A lone surrogate escape such as `\ud83d` is valid JSON. It appears when a reply is cut in the middle
of an emoji. msgspec refuses it, so while the text is taken apart, the escape's backslash is
replaced by a byte that never occurs in UTF-8.
"""

import re

_HIDDEN_BACKSLASH = b"\xff"
# This matches an escaped backslash, a valid pair, or a lone surrogate, and captures only the last.
_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\(u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


def hide_lone_surrogates(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: _HIDDEN_BACKSLASH + match[1] if match[1] else match[0], text)


def restore_lone_surrogates(text: bytes) -> bytes:
    return text.replace(_HIDDEN_BACKSLASH, b"\\")


def replace_lone_surrogates(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], text)
