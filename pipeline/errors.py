"""Expected failures. Each has a one-line message, free of secrets, and an exit code.

The adapter that knows a dependency gives each of its failures a kind, and the loops act on that
alone. Whatever is not a LogmqError is a bug: it ends the process, which is restarted.
"""


class LogmqError(Exception):
    exit_code = 1


class EntryError(LogmqError):
    """One entry's fault. It is dead-lettered alone, and the rest go on."""


class OutageError(LogmqError):
    """A dependency cannot serve now. The service waits and tries again; a command exits."""

    exit_code = 69


class NeedsPersonError(OutageError):
    """An outage that waiting will not end. It is waited out all the same, but says what to do."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}; {remedy}")
        self.cause = cause


class StoreOutageError(OutageError):
    """The store's, in a step that otherwise needs only Redis."""


class FencedError(LogmqError):
    """Redis no longer lists this node, so what the stages hold may belong to another."""

    exit_code = 75


class LostWritesError(LogmqError):
    """Redis lacks writes that it had confirmed, so what was built on them must be done again."""

    exit_code = 76


class SettingsError(LogmqError):
    exit_code = 78


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
