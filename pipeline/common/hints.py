"""Builds the commands that messages suggest, with the options needed to reach this node."""

import shlex
from collections.abc import Sequence

# This ends a message about a state folder that lacks what a command needs. The default folder
# depends on the working folder, so the command may just have looked in the wrong one.
NAME_THE_FOLDER = (
    "if the node's folder is elsewhere, name it with --state-dir (in place of --config) or with "
    "state_dir in the settings file; if no node has run yet, start one with `logmq run`"
)

# These can be global because a process serves only one node. A forked child inherits them.
_program = "logmq"
_options: Sequence[str] = ()


def set_up(options: Sequence[str], *, needs_sudo: bool) -> None:
    """Sets the options, such as --state-dir, that every suggested command will carry."""
    global _program, _options
    _program = "sudo logmq" if needs_sudo else "logmq"
    _options = options


def hint(words: str, *operands: str) -> str:
    """Returns a command to paste into a shell, such as `logmq destinations enable -- shop des_4`.

    `words` must already be quoted for the shell. The operands may be any text, and are quoted here.
    """
    return " ".join(
        [_program, words, *map(shlex.quote, [*_options, *(["--", *operands] if operands else [])])]
    )
