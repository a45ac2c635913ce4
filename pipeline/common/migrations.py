"""Migrates a log store or a disk buffer to the schema of this release."""

from contextlib import AbstractContextManager
from importlib.resources import files
from typing import Protocol

from pipeline.errors import LogmqError


class Database(Protocol):
    # Messages call the database by this name.
    name: str

    def version(self) -> int:
        """Returns how many steps have been applied."""

    def migrating(self) -> AbstractContextManager[None]:
        """Returns a transaction that locks out any other migration."""

    def apply(self, step: str, version: int) -> None:
        """Runs a step's SQL, and records the version that it reaches."""


class Schema:
    """A list of migration steps, read from the numbered files in a package's `schema` folder."""

    def __init__(self, package: str) -> None:
        steps = sorted((files(package) / "schema").iterdir(), key=lambda step: step.name)
        self.steps = [step.read_text() for step in steps]

    def version_of(self, db: Database) -> int:
        """Returns the database's version. Raises LogmqError if a newer release wrote it."""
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
            # The version is read again under the lock, since another process may have migrated.
            for done in range(self.version_of(db), len(self.steps)):
                db.apply(self.steps[done], done + 1)
