"""Writes CSV that a spreadsheet reads as UTF-8, and in which no cell runs as a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from pipeline.common.text import printable
from pipeline.entry.fields import code_of, reply_of, topic_of
from pipeline.entry.times import format_us
from pipeline.store.interface import Row

ATTEMPT_HEADER = ("time", "status", "code", "tenant_id", "destination_id", "event_id", "topic",
                  "attempt_id", "reply")  # fmt: skip
_MAX_REPLY_BYTES = 1000
_FORMULA_STARTS = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# These control characters are escaped, since a terminal that prints the file would act on them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def attempt_cells(row: Row) -> tuple[str, ...]:
    status = "failed" if row.failed else "success"
    reply = reply_of(row.attempt)
    about = row.tenant_id, row.destination_id, row.event_id, topic_of(row.event), row.attempt_id
    return (
        format_us(row.time_us),
        status,
        code_of(row.attempt),
        *about,
        _truncated(reply),
    )


def write(out: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    # Without a byte order mark, Excel reads the file in the system's code page.
    out.write("\ufeff")
    csv.writer(out).writerow(header)
    # All text is quoted, since some spreadsheets also split at a semicolon.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_escaped, row) for row in rows)


def _truncated(reply: str) -> str:
    data = reply[: _MAX_REPLY_BYTES + 1].encode()
    if len(data) <= _MAX_REPLY_BYTES:
        return reply
    return data[: _MAX_REPLY_BYTES - 3].decode(errors="ignore") + "..."


def _escaped(cell: object) -> object:
    """Escapes control characters, and puts a ' before text that would run as a formula."""
    if not isinstance(cell, str):
        return cell
    text = _CONTROLS.sub(lambda control: printable(control[0]), cell)
    # A spreadsheet may skip spaces and invisible characters when it looks for a formula.
    first_visible = next((char for char in text if char.isprintable() and char != " "), "")
    return (
        f"'{text}"
        if first_visible in _FORMULA_STARTS and not _PLAIN_NUMBER.fullmatch(text)
        else text
    )
