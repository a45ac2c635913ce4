"""Translates PostgreSQL's failures into logmq's kinds of error."""

import re

import psycopg

from pipeline.errors import EntryError, NeedsPersonError, OutageError, first_line

# These classes of SQLSTATE are no fault of the row, unless a trigger raised the error.
_NOT_ABOUT_A_ROW = ("08", "25", "40", "53", "55", "57", "58", "XX")
# Each key is a prefix of the SQLSTATE. The first prefix that matches gives the remedy.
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
        # psycopg says that logmq misused it, which is a bug.
        return error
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
