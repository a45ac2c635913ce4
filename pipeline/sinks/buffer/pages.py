"""Reads the rows of a damaged buffer straight from its pages.

SQL reaches a row only through the pages above it, so one bad page can hide thousands of rows.
SQLite's own tool for that, `sqlite3 FILE .recover`, cannot replace this module:

- The sqlite3 of Debian 12 fails at `.recover` even on a healthy file, because it is built without
  the table `sqlite_dbpage`.
- The tool drops the write-ahead log from its first damaged frame on. That loses every later event,
  although the entries were acked. This module uses each frame by itself.
- If the file's header or its list of free pages is damaged, the tool brings back events that were
  sent long ago, even with --ignore-freelist. This module asks the pointer map instead.

The format is described at https://www.sqlite.org/fileformat2.html.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from pipeline.sinks.buffer.rows import Stored

# Every buffer has SQLite's default page size.
_PAGE_BYTES = 4096
_TABLE_LEAF = 13
_LEAF_HEADER_BYTES = 8
_MAX_CELLS = (_PAGE_BYTES - _LEAF_HEADER_BYTES) // 2
# A long record keeps this much on its leaf page, and the rest on a chain of overflow pages.
_MIN_LOCAL_BYTES = (_PAGE_BYTES - 12) * 32 // 255 - 23
_MAX_LOCAL_BYTES = _PAGE_BYTES - 35
_LINK_BYTES = 4

_FIRST_MAP_PAGE = 2
_MAP_ENTRY_BYTES = 5
_FREE_PAGE = 2

_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24

# A serial type in a record's header gives the type and the size of one value.
_FLOAT = 7
_ONE = 9
_FIRST_BLOB_OR_TEXT = 12
_NUMBER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, _FLOAT: 8}


def read_rows(path: Path) -> Iterator[Stored]:
    """Yields every row that is still whole, in no particular order."""
    with contextlib.ExitStack() as stack:
        pages = _Pages(stack.enter_context(path.open("rb")))
        with contextlib.suppress(FileNotFoundError):
            pages.add_wal(stack.enter_context(Path(f"{path}-wal").open("rb")))
        for number in range(2, pages.count + 1):
            page = pages[number]
            if page[0] == _TABLE_LEAF and not pages.is_free(number):
                cells = min(int.from_bytes(page[3:5]), _MAX_CELLS)
                for offset in struct.unpack_from(f">{cells}H", page, _LEAF_HEADER_BYTES):
                    if row := _read_row(pages, page, offset):
                        yield row


class _Location(NamedTuple):
    fd: int
    offset: int


class _Pages:
    """The newest version of each page, by its number. The first page has number 1."""

    def __init__(self, file: BinaryIO) -> None:
        self._fd = file.fileno()
        self._in_wal: dict[int, _Location] = {}
        self.count = os.fstat(self._fd).st_size // _PAGE_BYTES

    def add_wal(self, wal: BinaryIO) -> None:
        """Notes the pages that the write-ahead log holds. A frame with another salt is stale."""
        fd = wal.fileno()
        salt = wal.read(_WAL_HEADER_BYTES)[16:24]
        frame_bytes = _FRAME_HEADER_BYTES + _PAGE_BYTES
        for start in range(_WAL_HEADER_BYTES, os.fstat(fd).st_size, frame_bytes):
            header = os.pread(fd, _FRAME_HEADER_BYTES, start)
            number = int.from_bytes(header[:4])
            if number and header[8:16] == salt:
                self._in_wal[number] = _Location(fd, start + _FRAME_HEADER_BYTES)
                self.count = max(self.count, number)

    def __getitem__(self, number: int) -> bytes:
        """Returns the page, with zeros for what is cut off or lies on a bad sector."""
        fd, offset = self._in_wal.get(number) or (self._fd, max(0, number - 1) * _PAGE_BYTES)
        try:
            return os.pread(fd, _PAGE_BYTES, offset).ljust(_PAGE_BYTES, b"\0")
        except OSError:
            return bytes(_PAGE_BYTES)

    def is_free(self, number: int) -> bool:
        """Returns whether the page is unused. Such a page may still hold events that were sent.

        With auto_vacuum, page 2 is a pointer map that describes the next 819 pages, page 822 is
        the next map, and so on.
        """
        interval = _PAGE_BYTES // _MAP_ENTRY_BYTES + 1
        map_page = number - (number - _FIRST_MAP_PAGE) % interval
        return self[map_page][_MAP_ENTRY_BYTES * (number - map_page - 1)] == _FREE_PAGE


def _read_row(pages: _Pages, page: bytes, offset: int) -> Stored | None:
    """Returns the row in the cell at `offset`, or None if the cell holds no whole event."""
    try:
        size, offset = _read_varint(page, offset)
        row_id, offset = _read_varint(page, offset)
        # The record has NULL in the column `id`, whose value is the row id.
        _, *values = _decode_record(_read_record(pages, page, offset, size))
        fields = dict(zip(Stored.__struct_fields__, [row_id, *values], strict=True))
        row = msgspec.convert(fields, Stored, builtin_types=[bytes])
    except (ValueError, IndexError, struct.error):
        return None
    return row if row.is_whole else None


def _read_record(pages: _Pages, page: bytes, offset: int, size: int) -> bytes:
    if size <= _MAX_LOCAL_BYTES:
        return page[offset : offset + size]
    if size > pages.count * _PAGE_BYTES:
        raise ValueError("the record is longer than the file")
    local_bytes = _MIN_LOCAL_BYTES + (size - _MIN_LOCAL_BYTES) % (_PAGE_BYTES - _LINK_BYTES)
    end = offset + (local_bytes if local_bytes <= _MAX_LOCAL_BYTES else _MIN_LOCAL_BYTES)
    record = bytearray(page[offset:end])
    link = page[end : end + _LINK_BYTES]
    while len(record) < size and any(link):
        overflow = pages[int.from_bytes(link)]
        record += overflow[_LINK_BYTES:]
        link = overflow[:_LINK_BYTES]
    return bytes(record[:size])


def _decode_record(record: bytes) -> Iterator[object]:
    header_end, header_offset = _read_varint(record, 0)
    start = header_end
    while header_offset < header_end:
        serial_type, header_offset = _read_varint(record, header_offset)
        if serial_type >= _FIRST_BLOB_OR_TEXT:
            size = (serial_type - _FIRST_BLOB_OR_TEXT) // 2
        else:
            size = _NUMBER_SIZES.get(serial_type, 0)
        data = record[start : start + size]
        start += size
        if len(data) < size:
            raise ValueError("the record is cut short")
        if serial_type >= _FIRST_BLOB_OR_TEXT:
            yield data.decode() if serial_type % 2 else data
        elif serial_type == _FLOAT:
            yield struct.unpack(">d", data)[0]
        else:
            yield 1 if serial_type == _ONE else int.from_bytes(data, signed=True)


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Returns the value of the variable-length integer at `offset`, and the offset after it."""
    value = 0
    for end, byte in enumerate(data[offset : offset + 8], start=offset + 1):
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, end
    raise ValueError("the integer is too large")
