"""A ClickHouse database as a type of store."""

from pipeline.common.section import require, require_extra
from pipeline.store.clickhouse.address import address_of, check_address, is_same_database
from pipeline.store.interface import OwnStore, Reader, Store, Target

# Each insert makes a part, which the server must then merge, so it wants about one a second.
BATCH_TIMEOUT = 1.0


class ClickHouseStore(OwnStore):
    SCHEMES = ("clickhouse", "clickhouses")
    URL_PATTERN = r"clickhouses?://([^/?#@]*@)?[^/?#@]+/[^/?#@]+"
    URL_EXAMPLE = "clickhouse://user:password@host:9000/database"
    batch_timeout = BATCH_TIMEOUT
    writer_module = "pipeline.store.clickhouse.writer"
    is_columnar = True

    def check(self, where: str) -> None:
        require_extra("clickhouse", "clickhouse_driver", f"{where}.url: ClickHouse")
        check_address(self.url, f"{where}.url")
        require(
            address_of(self.url).is_tls or not self.ca_file,
            f"{where}.ca_file: is for TLS, so start {where}.url with clickhouses://",
        )

    def open_target(self) -> Target:
        from pipeline.store.clickhouse.writer import connect

        return connect(self)

    def open_reader(self, seconds: float | None = None) -> Reader:
        from pipeline.store.clickhouse.reader import connect

        return connect(self, seconds)

    def is_same_as(self, other: Store) -> bool:
        return isinstance(other, ClickHouseStore) and is_same_database(self.url, other.url)
