"""Builds the commands and links that messages suggest, so that they reach this node."""

import shlex
from collections.abc import Sequence
from urllib.parse import quote, urlencode

# This ends a message about a state folder that lacks what a command needs. The default folder
# depends on the working folder, so the command may just have looked in the wrong one.
NAME_THE_FOLDER = (
    "if the node's folder is elsewhere, name it with --state-dir (in place of --config) or with "
    "state_dir in the settings file; if no node has run yet, start one with `logmq run`"
)

_MAX_LINK = 1000

# These can be global because a process serves only one node. A forked child inherits them.
_program = "logmq"
_options: Sequence[str] = ()
_console_url = ""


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


def set_console_url(url: str) -> None:
    global _console_url
    _console_url = url.removesuffix("/")


def console_link(path: str, **query: str) -> str:
    """Returns the URL of a console's page, or "" without `api.public_url` or if it is too long."""
    if not _console_url:
        return ""
    # Mail programs take a full stop at the end of a link for the end of a sentence.
    encoded = urlencode(query, quote_via=quote).replace(".", "%2E")
    link = f"{_console_url}{path}?{encoded}".removesuffix("?")
    return link if len(link) <= _MAX_LINK else ""
