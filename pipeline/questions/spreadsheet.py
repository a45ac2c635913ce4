"""CSV that a spreadsheet opens as it is meant: in UTF-8, and with no cell that it would run."""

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
_REPLY_BYTES = 1000
_FORMULA_STARTS = (*"=+-@", *"\uff1d\uff0b\uff0d\uff20")
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# They are no text, and a terminal that shows the file would act on them.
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
        _start_of(reply),
    )


def write(out: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    out.write("\ufeff")  # Without it, Excel reads the file in the system's code page.
    csv.writer(out).writerow(header)
    # All text is quoted, since some spreadsheets also split at a semicolon.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)


def _start_of(reply: str) -> str:
    data = reply[: _REPLY_BYTES + 1].encode()
    if len(data) <= _REPLY_BYTES:
        return reply
    return data[: _REPLY_BYTES - 3].decode(errors="ignore") + "..."


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = _CONTROLS.sub(lambda control: printable(control[0]), cell)
    # A spreadsheet may skip what it does not show.
    first = next((char for char in text if char.isprintable() and char != " "), "")
    return f"'{text}" if first in _FORMULA_STARTS and not _PLAIN_NUMBER.fullmatch(text) else text
