"""Tables for people and JSON lines for programs, both in constant memory."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice

import click
import msgspec
from rich.cells import cell_len

from pipeline.common.text import printable
from pipeline.questions import spreadsheet
from procs.cli.options import SCREENFUL

_SAMPLE_ROWS = 200  # This many rows at the top of a table decide the widths of its columns.


def write_lines(lines: Iterable[bytes]) -> None:
    out = sys.stdout.buffer
    for line in lines:
        out.write(line + b"\n")
    out.flush()


def write_json(objects: Iterable[object]) -> None:
    write_lines(map(msgspec.json.encode, objects))


def write_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as out:
        spreadsheet.write(out, header, rows)


def say(text: str) -> None:
    click.echo(printable(text))


def note(text: str) -> None:
    """Prints a remark on stderr, so that it stays out of piped output."""
    click.echo(printable(text), err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    cells = ([printable(str(value)) for value in row] for row in rows)
    sample = list(islice(cells, _SAMPLE_ROWS))
    if not sample:
        if if_empty:
            note(if_empty)
        return
    widths = [max(map(cell_len, column)) for column in zip(header, *sample, strict=True)]
    for part in ([list(header)], sample, cells):
        for row in part:
            padded = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
            click.echo("  ".join(padded).rstrip())


def listing(
    header: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str, limit: int | None
) -> None:
    """Prints a table. On a terminal and with no limit given, it stops after a screenful."""
    if limit is not None or not sys.stdout.isatty():
        table(header, islice(rows, limit or None), if_empty)
        return
    first = list(islice(rows, SCREENFUL + 1))
    table(header, first[:SCREENFUL], if_empty)
    if len(first) > SCREENFUL:
        note("there are more; --limit 0 lists all")


def progress(text: str = "") -> None:
    """Replaces the previous progress line, or clears it. It prints only on a terminal."""
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text}", err=True, nl=False)


def facts(pairs: Iterable[tuple[str, object]]) -> None:
    for name, value in pairs:
        line = printable(f"{name:<11} {value}")
        if sys.stdout.isatty():
            width = shutil.get_terminal_size().columns
            line = textwrap.fill(
                line,
                width,
                subsequent_indent=" " * 12,
                break_long_words=False,
                break_on_hyphens=False,
            )
        click.echo(line)


def size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"
