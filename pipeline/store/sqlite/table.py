"""What the writer and the reader both need to know about the file's tables."""

from contextlib import AbstractContextManager
from hashlib import blake2b
from pathlib import Path
from zlib import crc32

from pipeline.common.migrations import Schema
from pipeline.common.sqlite import SqliteFile, translated_errors

SCHEMA = Schema(__package__)
TENANT_BITS = 23
ATTEMPT_TABLES = ("new_attempts", "old_attempts")
# This subquery lists each segment's `number`, newest first, with one index seek for each.
SEGMENTS = """(
    WITH RECURSIVE every (number) AS (
        SELECT max(segment) FROM entries
        UNION ALL
        SELECT (SELECT max(segment) FROM entries WHERE segment < number) FROM every
        WHERE number IS NOT NULL
    ) SELECT number FROM every WHERE number IS NOT NULL
)"""
DELETE_BY_IDS = "DELETE FROM entries WHERE id IN (SELECT value FROM json_each(?))"
_PRAGMAS = (
    "cache_size = -32768",
    "wal_autocheckpoint = 4096",
    f"journal_size_limit = {64 * 2**20}",
)
_WHEN_NEW = ("page_size = 8192", "auto_vacuum = INCREMENTAL")
_ATTEMPTS_PER_MOVE = 32768
_new_digest = blake2b(digest_size=5).copy


def open_for_writing(path: Path) -> SqliteFile:
    return SqliteFile(path, SCHEMA, writable=True, pragmas=_PRAGMAS, when_new=_WHEN_NEW)


def last_id(db: SqliteFile) -> int:
    return int(db.value("SELECT coalesce(max(id), 0) FROM entries"))


def index_attempts(db: SqliteFile, after: int, last: int) -> None:
    """Adds the new rows, with ids above `after` and up to `last`, to the index of attempts."""
    db.execute(
        "INSERT OR FAIL INTO new_attempts SELECT fingerprint, id FROM entries WHERE id > ?",
        (after,),
    )
    if last // _ATTEMPTS_PER_MOVE > after // _ATTEMPTS_PER_MOVE:
        db.execute("INSERT OR FAIL INTO old_attempts SELECT * FROM new_attempts")
        db.execute("DELETE FROM new_attempts")


def fingerprint(attempt_id: str, tenant_id: str) -> int:
    """Returns an attempt's key in the index of attempts. The hash is part of the stored format.

    A fingerprint only narrows a search, so collisions are harmless. The tenant decides the low
    bits, so one range of fingerprints holds an attempt id under every tenant.
    """
    digest = _new_digest()
    digest.update(attempt_id.encode())
    high = int.from_bytes(digest.digest())
    return high << TENANT_BITS | crc32(tenant_id.encode()) >> (32 - TENANT_BITS)


def errors(path: Path) -> AbstractContextManager[None]:
    return translated_errors(f"the store at {path}")
