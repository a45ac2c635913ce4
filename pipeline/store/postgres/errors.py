"""The kind of each of PostgreSQL's failures."""

import re

import psycopg

from pipeline.errors import EntryError, NeedsPersonError, OutageError, first_line

# Classes of SQLSTATE that blame a row: bad data, a constraint, a size limit, a trigger's RAISE.
_REFUSALS = ("22", "23", "54", "P0")
# By the start of the SQLSTATE; the first that matches.
_REMEDIES = {
    "42501": "grant that to the user in store.url",
    "42": "undo the change to its tables",
    "53100": "free some of its disk",
    "XX00": "repair the database or restore it from a backup; see the runbook",
}
# libpq gives no SQLSTATE for a failure to connect.
_LOGIN_REFUSED = re.compile(r"authentication failed|does not exist|pg_hba|no password|certificate")


def classify(error: psycopg.Error, address: str) -> Exception:
    message, state = error.diag.message_primary or first_line(error), error.sqlstate or ""
    if state.startswith(_REFUSALS):
        return EntryError(message)
    if not state and not isinstance(error, psycopg.OperationalError):
        return error  # psycopg's own complaint about how it was used
    cause = f"the store at {address}: {message}"
    if not state and _LOGIN_REFUSED.search(message):
        return NeedsPersonError(cause, "correct store.url, or let its user in")
    for start, remedy in _REMEDIES.items():
        if state.startswith(start):
            return NeedsPersonError(cause, remedy)
    return OutageError(cause)
