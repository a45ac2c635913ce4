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
LINE_SLACK = len(codecs.BOM_UTF8) + len(b"\r\n")


def clean_line(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def read_entries(file: IO[bytes], max_entry_bytes: int) -> Iterator[bytes]:
    """Yields each body. Raises EntryError, naming the line or item, at the first bad one."""
    for place, body in _split(file, max_entry_bytes):
        try:
            parsing.check(body, max_entry_bytes)
        except EntryError as error:
            raise EntryError(f"{place}: {error}") from None
        yield body


def _split(file: IO[bytes], max_entry_bytes: int) -> Iterator[tuple[str, bytes]]:
    longest = max_entry_bytes + LINE_SLACK
    first = True
    for number, line in enumerate(iter(lambda: file.readline(longest + 1), b""), start=1):
        body = clean_line(line)
        if first and (body.startswith(b"[") or (body.startswith(b"{") and body[-1:] in b"{[,:")):
            yield from _split_document(_with_rest(line.removeprefix(codecs.BOM_UTF8), file), number)
            return
        if len(line) > longest:
            raise EntryError(f"line {number}: {parsing.too_large(max_entry_bytes)}")
        if body:
            first = False
            yield f"line {number}", body


def _with_rest(start: bytes, file: IO[bytes]) -> bytes:
    parts = [start]
    size = len(start)
    while part := file.read(2**20):  # One read reserves all that it asks for.
        parts.append(part)
        if (size := size + len(part)) > MAX_DOCUMENT_BYTES:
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
    """One object after another, as `jq .` prints them."""
    find_end = json.JSONDecoder(parse_int=str).raw_decode
    counted = 0
    end = 0
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        line = line + text.count("\n", counted, start)
        counted = start
        _, end = find_end(text, start)
        yield f"line {line}", text[start:end].encode()
