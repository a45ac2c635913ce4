"""The kind of each of PostgreSQL's failures."""

import re

import psycopg

from pipeline.errors import EntryError, NeedsPersonError, OutageError, first_line

# Classes of SQLSTATE that are about the server or the moment, unless a trigger raised them.
_NOT_ABOUT_A_ROW = ("08", "25", "40", "53", "55", "57", "58", "XX")
# By the start of the SQLSTATE; the first that matches.
_REMEDIES = {
    "42501": "grant that to the user in store.url",
    "42": "undo the change to its tables",
    "53100": "free some of its disk",
    "XX00": "repair the database or restore it from a backup; see the runbook",
}
# libpq gives no SQLSTATE for a failure to connect.
_LOGIN_REFUSED = re.compile(r"authentication failed|does not exist|pg_hba|no password|certificate")
_NOT_TRUSTED = re.compile(r"certificate verify failed|root certificate file")


def classify(error: psycopg.Error, name: str, *, saves_rows: bool = False) -> Exception:
    message = error.diag.message_primary or first_line(error)
    state = error.sqlstate or ""
    if not state and not isinstance(error, psycopg.OperationalError):
        return error  # psycopg's own complaint about how it was used
    in_trigger = "PL/" in (error.diag.context or "") and error.diag.severity_nonlocalized == "ERROR"
    if saves_rows and state and (in_trigger or not state.startswith(_NOT_ABOUT_A_ROW)):
        return EntryError(message)
    cause = f"{name}: {message}"
    if not state and _NOT_TRUSTED.search(message):
        return NeedsPersonError(cause, "name its authority's file with sslrootcert= in store.url")
    if not state and _LOGIN_REFUSED.search(message):
        return NeedsPersonError(cause, "correct store.url, or let its user in")
    for start, remedy in _REMEDIES.items():
        if state.startswith(start):
            return NeedsPersonError(cause, remedy)
    return OutageError(cause)
