r"""Lets JSON text be taken apart with every token left as it was written.

A lone surrogate escape such as `\ud83d` is valid JSON, and is what a reply cut in the middle of an
emoji turns into. msgspec refuses it, so its backslash is swapped for a byte that UTF-8 never holds
while the text is taken apart.
"""

import re

_MARK = b"\xff"
_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\(u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


def hide_lone_surrogates(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: _MARK + match[1] if match[1] else match[0], text)


def restore_lone_surrogates(text: bytes) -> bytes:
    return text.replace(_MARK, b"\\")


def replace_lone_surrogates(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], text)
