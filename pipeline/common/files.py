"""Helpers for files that may be replaced while open, or damaged by a power cut."""

import os
from pathlib import Path

from pipeline.errors import SettingsError


def inode_of(path: Path) -> int | None:
    """Returns the inode at a path, or None if there is no file.

    A process that holds a file open is not told when the file is removed or replaced. Comparing
    inodes is how it finds out.
    """
    try:
        return path.stat().st_ino
    except OSError:
        return None


def has_inode(path: Path, inode: int | None) -> bool:
    """Returns whether the path still leads to `inode`. An inode of None never matches."""
    return inode is not None and inode_of(path) == inode


def file_version(path: str) -> object:
    """Returns a value that changes whenever the file does, or None if there is no file."""
    try:
        found = Path(path).expanduser().stat()
    except (OSError, RuntimeError):  # RuntimeError means that the user has no home folder.
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


def sync_folder(path: Path) -> None:
    """Syncs a folder. Until then, a power cut can lose a new file even if that was synced."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def end_without_zeros(fd: int) -> int:
    """Returns a file's size without its trailing zero bytes, which a power cut can leave."""
    end = os.fstat(fd).st_size
    while end:
        start = max(0, end - 2**16)
        if kept := len(os.pread(fd, end - start, start).rstrip(b"\0")):
            return start + kept
        end = start
    return 0


def read_text(path: Path, what: str) -> str:
    """Reads a UTF-8 file that the settings name. Raises SettingsError, starting with `what`."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{what}: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise SettingsError(f"{what}: {path} is not UTF-8 text; save it as UTF-8") from None
