"""A SQLite file as a type of store."""

import math
import os
import time
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote_to_bytes

from pipeline.common.hints import NAME_THE_FOLDER
from pipeline.errors import LogmqError
from pipeline.store.interface import OwnStore, Reader, Store, Target


class SqliteStore(OwnStore):
    SCHEMES = ("sqlite",)
    URL_PATTERN = r"sqlite:/{3,}.+"
    URL_EXAMPLE = "sqlite:///absolute/path"
    writer_module = "pipeline.store.sqlite.writer"
    has_one_writer = True

    def __init__(self, url: str, ca_file: str = "", *, is_in_state_dir: bool = False) -> None:
        super().__init__(url, ca_file)
        self._is_in_state_dir = is_in_state_dir

    @classmethod
    def in_state_dir(cls, state_dir: str) -> Self:
        """Returns the store that a node uses when `store.url` is not set."""
        return cls(f"sqlite:///{quote(os.fsencode(state_dir))}/logs.sqlite", is_in_state_dir=True)

    @property
    def path(self) -> Path:
        encoded = self.url.removeprefix("sqlite:").lstrip("/")
        return Path("/", os.fsdecode(unquote_to_bytes(encoded)))

    def open_target(self) -> Target:
        from pipeline.store.sqlite.writer import SqliteWriter

        return SqliteWriter(self.path)

    def open_reader(self, seconds: float | None = None) -> Reader:
        from pipeline.store.sqlite.reader import SqliteReader

        if self._is_in_state_dir and not self.path.exists():
            raise LogmqError(f"there is no log store at {self.path}; {NAME_THE_FOLDER}")
        return SqliteReader(self.path, time.monotonic() + (seconds or math.inf))

    def is_same_as(self, other: Store) -> bool:
        return isinstance(other, SqliteStore) and self.path.resolve() == other.path.resolve()
