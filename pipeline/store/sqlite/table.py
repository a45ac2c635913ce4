"""What the writer and the reader both know of the file."""

import os
from contextlib import AbstractContextManager
from hashlib import blake2b
from pathlib import Path
from urllib.parse import unquote_to_bytes
from zlib import crc32

from pipeline.common.migrations import Schema
from pipeline.common.sqlite import classified

SCHEMA = Schema(__package__)
TENANT_BITS = 23
ATTEMPT_TABLES = ("new_attempts", "old_attempts")
# Each segment's `number`, newest first, at one seek for each.
SEGMENTS = """(
    WITH RECURSIVE every (number) AS (
        SELECT max(segment) FROM entries
        UNION ALL
        SELECT (SELECT max(segment) FROM entries WHERE segment < number) FROM every
        WHERE number IS NOT NULL
    ) SELECT number FROM every WHERE number IS NOT NULL
)"""
_new_digest = blake2b(digest_size=5).copy


def path_of(url: str) -> Path:
    return Path("/", os.fsdecode(unquote_to_bytes(url.removeprefix("sqlite:").lstrip("/"))))


def is_file_of(url: str, path: Path) -> bool:
    """`url` may be of any store."""
    return url.startswith("sqlite:") and path_of(url).resolve() == path.resolve()


def fingerprint(attempt_id: str, tenant_id: str) -> int:
    """Only narrows a search, so collisions are harmless. Part of the stored format.

    The tenant has the low bits, so that one range holds an attempt id under every tenant.
    """
    digest = _new_digest()
    digest.update(attempt_id.encode())
    high = int.from_bytes(digest.digest())
    return high << TENANT_BITS | crc32(tenant_id.encode()) >> (32 - TENANT_BITS)


def errors(path: Path) -> AbstractContextManager[None]:
    return classified(f"the store at {path}")
