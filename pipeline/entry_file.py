"""Reads entries as people save and post them: NDJSON, a JSON array, or one indented entry."""

import codecs
from collections.abc import Iterator
from typing import IO

import msgspec

from pipeline import entry, rawjson
from pipeline.errors import InvalidEntryError

# An array is parsed whole, so it has a limit. NDJSON is streamed and has none.
MAX_DOCUMENT_BYTES = 256 * 2**20
LINE_SLACK = len(codecs.BOM_UTF8) + len(b"\r\n")


def clean_line(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def read_entries(file: IO[bytes], max_entry_bytes: int) -> Iterator[bytes]:
    """Yields each body. Raises InvalidEntryError, naming the line or item, at the first bad one."""
    for place, body in _split(file, max_entry_bytes):
        try:
            entry.check(body, max_entry_bytes)
        except InvalidEntryError as error:
            raise InvalidEntryError(f"{place}: {error}") from None
        yield body


def _split(file: IO[bytes], max_entry_bytes: int) -> Iterator[tuple[str, bytes]]:
    longest = max_entry_bytes + LINE_SLACK
    first = True
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), b""), start=1):
        body = clean_line(line)
        if first and (body.startswith(b"[") or (body.startswith(b"{") and body[-1:] in b"{[,:")):
            document = line.removeprefix(codecs.BOM_UTF8) + file.read(MAX_DOCUMENT_BYTES)
            yield from _split_document(document, number)
            return
        if len(line) > longest:
            raise InvalidEntryError(f"line {number}: {entry.too_large(max_entry_bytes)}")
        if body:
            first = False
            yield f"line {number}", body


def _split_document(document: bytes, line: int) -> Iterator[tuple[str, bytes]]:
    if len(document) > MAX_DOCUMENT_BYTES:
        raise InvalidEntryError(
            f"a JSON array is limited to {MAX_DOCUMENT_BYTES} bytes; use NDJSON"
        )
    if document.lstrip().startswith(b"{"):
        yield f"line {line}", document.strip()
        return
    try:
        document.decode()
        items = msgspec.json.decode(rawjson.hide_lone_surrogates(document), type=list[msgspec.Raw])
    except (ValueError, RecursionError) as error:
        raise InvalidEntryError(f"line {line}: the array that starts here: {error}") from None
    for number, item in enumerate(items, start=1):
        yield f"item {number}", rawjson.restore_lone_surrogates(bytes(item))
