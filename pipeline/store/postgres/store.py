"""A PostgreSQL database as a type of store."""

from pipeline.common.section import require_extra
from pipeline.store.interface import OwnStore, Reader, Store, Target


class PostgresStore(OwnStore):
    SCHEMES = ("postgres", "postgresql")
    URL_PATTERN = r"postgres(ql)?://([^/?@]*@)?[^@?]*(\?[^@]*)?"
    URL_EXAMPLE = "postgresql://user@host/database"
    writer_module = "pipeline.store.postgres.writer"

    def check(self, where: str) -> None:
        require_extra("postgres", "psycopg", f"{where}.url: PostgreSQL")

    def open_target(self) -> Target:
        from pipeline.store.postgres.writer import connect

        return connect(self.url)

    def open_reader(self, seconds: float | None = None) -> Reader:
        from pipeline.store.postgres.reader import connect

        return connect(self.url, seconds)

    def is_same_as(self, other: Store) -> bool:
        return isinstance(other, PostgresStore) and is_same_url(self.url, other.url)


def is_same_url(one: str, other: str) -> bool:
    """Returns whether two PostgreSQL URLs differ at most in the spelling of their scheme."""
    return one.partition(":")[2] == other.partition(":")[2]
