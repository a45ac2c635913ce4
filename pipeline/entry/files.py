"""Reads entries as people save and post them: NDJSON, a JSON array, or indented entries."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO

import msgspec

from pipeline.entry import parsing, surrogates
from pipeline.errors import EntryError

# An array or indented text is read whole, so it has a limit. NDJSON is streamed and has none.
MAX_DOCUMENT_BYTES = 256 * 2**20
_NOT_SPACE = re.compile(r"\S")
# A line may be longer than its entry by this much: a byte order mark and a line ending.
LINE_SLACK = len(codecs.BOM_UTF8) + len(b"\r\n")


def clean_line(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def read_entries(file: IO[bytes], max_entry_bytes: int) -> Iterator[bytes]:
    """Yields each body. Raises EntryError, naming the line or item, at the first invalid body."""
    for position, body in _split(file, max_entry_bytes):
        try:
            parsing.check(body, max_entry_bytes)
        except EntryError as error:
            raise EntryError(f"{position}: {error}") from None
        yield body


def _split(file: IO[bytes], max_entry_bytes: int) -> Iterator[tuple[str, bytes]]:
    """Yields each body with its position, such as "line 3" or "item 2"."""
    max_line_bytes = max_entry_bytes + LINE_SLACK
    is_first = True
    for number, line in enumerate(iter(lambda: file.readline(max_line_bytes + 1), b""), start=1):
        body = clean_line(line)
        # If the first line opens an array, or leaves an object open, the file is not NDJSON.
        if is_first and (body.startswith(b"[") or (body.startswith(b"{") and body[-1:] in b"{[,:")):
            yield from _split_document(_read_rest(line.removeprefix(codecs.BOM_UTF8), file), number)
            return
        if len(line) > max_line_bytes:
            raise EntryError(f"line {number}: {parsing.too_large(max_entry_bytes)}")
        if body:
            is_first = False
            yield f"line {number}", body


def _read_rest(start: bytes, file: IO[bytes]) -> bytes:
    parts = [start]
    size = len(start)
    # `read` allocates as much as it is asked for, so the file is read in small steps.
    while part := file.read(2**20):
        parts.append(part)
        size += len(part)
        if size > MAX_DOCUMENT_BYTES:
            raise EntryError(
                f"an array or indented JSON is limited to {MAX_DOCUMENT_BYTES} bytes; use NDJSON"
            )
    return b"".join(parts)


def _split_document(document: bytes, line: int) -> Iterator[tuple[str, bytes]]:
    try:
        text = document.decode()
        if text.lstrip().startswith("{"):
            yield from _split_indented(text, line)
            return
        items = msgspec.json.decode(
            surrogates.hide_lone_surrogates(document), type=list[msgspec.Raw]
        )
    except json.JSONDecodeError as error:
        raise EntryError(f"line {line + error.lineno - 1}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise EntryError(f"line {line}: the JSON that starts here: {error}") from None
    for number, item in enumerate(items, start=1):
        yield f"item {number}", surrogates.restore_lone_surrogates(bytes(item))


def _split_indented(text: str, line: int) -> Iterator[tuple[str, bytes]]:
    """Splits text that holds one indented object after another, as `jq .` prints them."""
    find_end = json.JSONDecoder(parse_int=str).raw_decode
    counted_to = 0
    end = 0
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        line += text.count("\n", counted_to, start)
        counted_to = start
        _, end = find_end(text, start)
        yield f"line {line}", text[start:end].encode()
