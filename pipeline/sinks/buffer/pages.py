"""Reads the rows of a damaged buffer straight from its pages.

SQL reaches a row only through the pages above it, so one bad page can hide thousands. The format is
at https://www.sqlite.org/fileformat2.html.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from pipeline.sinks.buffer.rows import Stored

_SIZE = 4096  # SQLite's default, which every buffer has
_TABLE_LEAF = 13
_FREE = 2
_LOG_HEAD = 32
_FRAME_HEAD = 24
_INT_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}


def read_rows(path: Path) -> Iterator[Stored]:
    """Every row that is whole, in no order."""
    with contextlib.ExitStack() as stack:
        pages = _Pages(stack.enter_context(path.open("rb")))
        with contextlib.suppress(FileNotFoundError):
            pages.add_log(stack.enter_context(Path(f"{path}-wal").open("rb")))
        for number in range(2, pages.count + 1):
            page = pages[number]
            if page[0] == _TABLE_LEAF and not pages.is_free(number):
                cells = min(int.from_bytes(page[3:5]), (_SIZE - 8) // 2)
                for offset in struct.unpack_from(f">{cells}H", page, 8):
                    if row := _row(pages, page, offset):
                        yield row


class _Pages:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file.fileno()
        self._newer: dict[int, tuple[int, int]] = {}  # by page, its place in the write-ahead log
        self.count = os.fstat(self._file).st_size // _SIZE

    def add_log(self, log: BinaryIO) -> None:
        salt = log.read(_LOG_HEAD)[16:24]
        for start in range(_LOG_HEAD, os.fstat(log.fileno()).st_size, _FRAME_HEAD + _SIZE):
            head = os.pread(log.fileno(), _FRAME_HEAD, start)
            if head[8:16] == salt and (number := int.from_bytes(head[:4])):
                self._newer[number] = (log.fileno(), start + _FRAME_HEAD)
                self.count = max(self.count, number)

    def __getitem__(self, number: int) -> bytes:
        file, start = self._newer.get(number, (self._file, max(0, number - 1) * _SIZE))
        try:
            return os.pread(file, _SIZE, start).ljust(_SIZE, b"\0")
        except OSError:  # a bad sector
            return bytes(_SIZE)

    def is_free(self, number: int) -> bool:
        """A free page may still show rows that were sent. auto_vacuum keeps a map of them."""
        first = (number - 2) // (_SIZE // 5 + 1) * (_SIZE // 5 + 1) + 2
        return self[first][5 * (number - first - 1)] == _FREE


def _row(pages: _Pages, page: bytes, offset: int) -> Stored | None:
    try:
        size, offset = _varint(page, offset)
        row_id, offset = _varint(page, offset)
        _, *values = _values(_payload(pages, page, offset, size))
        fields = dict(zip(Stored.__struct_fields__, [row_id, *values], strict=True))
        row = msgspec.convert(fields, Stored, builtin_types=[bytes])
    except (ValueError, IndexError, struct.error):
        return None
    return row if row.is_whole else None


def _payload(pages: _Pages, page: bytes, offset: int, size: int) -> bytes:
    if size <= _SIZE - 35:
        return page[offset : offset + size]
    if size > pages.count * _SIZE:
        raise ValueError("longer than the file")
    least = (_SIZE - 12) * 32 // 255 - 23
    here = least + (size - least) % (_SIZE - 4)
    end = offset + (here if here <= _SIZE - 35 else least)
    payload = bytearray(page[offset:end])
    link = page[end : end + 4]
    while len(payload) < size and any(link):
        more = pages[int.from_bytes(link)]
        payload += more[4:]
        link = more[:4]
    return bytes(payload[:size])


def _values(record: bytes) -> Iterator[object]:
    head_end, place = _varint(record, 0)
    start = head_end
    while place < head_end:
        kind, place = _varint(record, place)
        size = (kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else _INT_SIZES.get(kind, 0)
        data = record[start : start + size]
        start = start + size
        if len(data) < size:
            raise ValueError("cut short")
        if kind >= 12:
            yield data.decode() if kind % 2 else data
        elif kind == 7:
            yield struct.unpack(">d", data)[0]
        else:
            yield 1 if kind == 9 else int.from_bytes(data, signed=True)


def _varint(data: bytes, place: int) -> tuple[int, int]:
    value = 0
    for end, byte in enumerate(data[place : place + 8], start=place + 1):
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, end
    raise ValueError("too large")
