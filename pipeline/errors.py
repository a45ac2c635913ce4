"""The failures that logmq expects. Each has an exit code and a one-line message with no secrets.

The adapter for a dependency translates each of its failures into one of these classes, and the
processes act on the class alone. Any exception that is not a LogmqError is a bug: it ends the
process, and the supervisor restarts it.
"""


class LogmqError(Exception):
    exit_code = 1


class EntryError(LogmqError):
    """One entry is at fault. That entry is dead-lettered, and the others go on."""


class OutageError(LogmqError):
    """A dependency is unavailable. The service waits and tries again, and a command exits."""

    exit_code = 69


class NeedsPersonError(OutageError):
    """An outage that will last until a person acts, such as a missing grant.

    The service retries as in any outage, but the message also says what to do.
    """

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}; {remedy}")
        self.cause = cause


class StoreOutageError(OutageError):
    """The log store is unavailable, in a step whose outages are otherwise blamed on Redis."""


class FencedError(LogmqError):
    """This node's lease is gone from Redis, so another node may have taken over its entries."""

    exit_code = 75


class LostWritesError(LogmqError):
    """Redis has lost confirmed writes, as in a failover. Work based on them must be redone."""

    exit_code = 76


class SettingsError(LogmqError):
    exit_code = 78


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
