"""The settings in the sections [redis] and [broker]."""

from random import Random
from typing import Annotated

from msgspec import Meta

from pipeline.broker.address import redis_address
from pipeline.common.addresses import mask_url
from pipeline.common.section import MIB, Count, Name, Seconds, Section, require
from pipeline.common.tls import check_ca_file
from pipeline.entry.partition import all_partitions
from pipeline.errors import SettingsError
from pipeline.flow.retry import RetryPolicy

MAX_PARTITIONS = 1024
_MIN_REDIS_MEMORY = 1_000_000  # An empty Redis takes about this much.


class RedisSettings(Section, frozen=True):
    PATHS = ("ca_file",)

    url: str = ""
    url_file: str = ""
    ca_file: str = ""
    max_memory: Annotated[int, Meta(ge=0, le=2**50)] = 0
    prefix: str = ""

    def validate(self, where: str) -> None:
        if self.url:
            try:
                redis_address(self.url).tls_context("")
            except OSError as error:
                problem = f"cannot load a file that its ssl_ options name: {error.strerror}"
                raise SettingsError(f"{where}.url: {problem}") from None
        require(
            not 0 < self.max_memory < _MIN_REDIS_MEMORY,
            f"{where}.max_memory: is in bytes, and must be 0 or at least {_MIN_REDIS_MEMORY}",
        )
        if self.ca_file:
            require(self.url.startswith("rediss"), f"{where}.ca_file needs a rediss:// URL")
            check_ca_file(self.ca_file, f"{where}.ca_file")

    def masks(self) -> dict[str, object]:
        return {"url": mask_url(self.url)}


class BrokerSettings(Section, frozen=True):
    stream: Name = "logmq"
    group: Name = "logmq"
    partitions: Annotated[int, Meta(ge=1, le=MAX_PARTITIONS)] = 1
    # None stands for every partition.
    serve: tuple[int, ...] | None = None
    visibility_timeout: Annotated[float, Meta(ge=1, le=86400)] = 60
    max_deliveries: Count = 20
    retry_backoff: Seconds = 1
    retry_backoff_max: Seconds = 300
    dedup_ttl: Seconds = 120
    order_wait: Annotated[float, Meta(ge=0, le=3600)] = 5
    max_entry_bytes: Annotated[int, Meta(ge=1, le=256 * MIB)] = 4 * MIB

    def validate(self, where: str) -> None:
        require(self.serve != (), f"{where}.serve: name a partition, or leave it out for all")
        for number in self.serve or ():
            require(
                0 <= number < self.partitions,
                f"{where}.serve: there is no partition {number}; with {where}.partitions = "
                f"{self.partitions}, they are numbered from 0 to {self.partitions - 1}",
            )

    @property
    def served(self) -> list[int]:
        """The partitions whose entries this node saves and judges."""
        is_limited = self.serve and self.partitions > 1
        return sorted({*(self.serve or ())} if is_limited else all_partitions(self.partitions))

    @property
    def dedup_ms(self) -> int:
        return round(self.dedup_ttl * 1000)

    @property
    def lease_ms(self) -> int:
        return round(self.visibility_timeout * 1000)

    @property
    def sinks_ttl_ms(self) -> int:
        """The sinks of a node that has gone count for as long as a lease, and for a restart."""
        return max(self.lease_ms, 10_000)

    def retry_policy(self, random: Random) -> RetryPolicy:
        return RetryPolicy(self.max_deliveries, self.retry_backoff, self.retry_backoff_max, random)
