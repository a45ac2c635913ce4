"""Brings a database to the schema of this release, for the log stores and the disk buffers."""

from contextlib import AbstractContextManager
from importlib.resources import files
from typing import Protocol

from pipeline.errors import LogmqError


class Database(Protocol):
    name: str  # for messages

    def version(self) -> int:
        """How many steps have been applied."""

    def migrating(self) -> AbstractContextManager[None]:
        """A transaction that keeps any other migration out."""

    def apply(self, step: str, version: int) -> None:
        """Runs a step's SQL, and records the version that it reaches."""


class Schema:
    """The numbered files in the folder `schema` of a package."""

    def __init__(self, package: str) -> None:
        steps = sorted((files(package) / "schema").iterdir(), key=lambda step: step.name)
        self.steps = [step.read_text() for step in steps]

    def version_of(self, db: Database) -> int:
        if (found := db.version()) > len(self.steps):
            raise LogmqError(
                f"{db.name} has schema version {found}, and this release reads up to "
                f"{len(self.steps)}; upgrade logmq"
            )
        return found

    def migrate(self, db: Database) -> None:
        if self.version_of(db) == len(self.steps):
            return
        with db.migrating():
            # Another process may have got here first.
            for done in range(self.version_of(db), len(self.steps)):
                db.apply(self.steps[done], done + 1)
