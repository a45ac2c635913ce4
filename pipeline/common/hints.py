"""The commands that messages tell a person to run, each worded to reach the node that is meant."""

import shlex
from collections.abc import Sequence

# A process serves one node, and a forked child inherits these.
_program = "logmq"
_options: Sequence[str] = ()


def set_up(options: Sequence[str], *, needs_sudo: bool) -> None:
    global _program, _options
    _program = "sudo logmq" if needs_sudo else "logmq"
    _options = options


def hint(words: str, *operands: str) -> str:
    """`words` are ready for a shell already. An operand may be any text."""
    return " ".join(
        [_program, words, *map(shlex.quote, [*_options, *(["--", *operands] if operands else [])])]
    )
