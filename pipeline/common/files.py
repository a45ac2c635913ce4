"""What the file system does not do by itself."""

import os
from pathlib import Path

from pipeline.errors import SettingsError


def inode_of(path: Path) -> int | None:
    """It changes when a file is removed or replaced, which one who holds it open is not told."""
    try:
        return path.stat().st_ino
    except OSError:
        return None


def is_still(path: Path, inode: int | None) -> bool:
    """False too for a file that was gone already when its inode was noted."""
    return inode is not None and inode_of(path) == inode


def sync_folder(path: Path) -> None:
    """A new file is not safe until its folder is."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def end_without_zeros(fd: int) -> int:
    """A power cut can leave a file's last write as zeros. Returns the size without them."""
    end = os.fstat(fd).st_size
    while end:
        start = max(0, end - 2**16)
        if kept := len(os.pread(fd, end - start, start).rstrip(b"\0")):
            return start + kept
        end = start
    return 0


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{what}: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise SettingsError(f"{what}: {path} is not UTF-8 text; save it as UTF-8") from None
