"""Expected failures. Each has a one-line message, free of secrets, and an exit code."""


class LogmqError(Exception):
    exit_code = 1


class UnavailableError(LogmqError):
    """Redis or the store cannot serve now. The service waits; a command exits."""

    exit_code = 69


class FencedError(LogmqError):
    """Redis no longer lists this node, so what the stages hold may belong to another."""

    exit_code = 75


class SettingsError(LogmqError):
    exit_code = 78


class InvalidEntryError(LogmqError):
    """A body is not an entry. The message names the field or limit, and never quotes a value."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
