"""What logmq does differently when it runs in place of Outpost's log service."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.errors import SettingsError
from pipeline.mode import OUTPOST_VARIABLE, Mode
from pipeline.outpost.settings import OutpostSettings
from pipeline.outpost.tables.types import detect_store, tables_at
from pipeline.store.interface import Store
from pipeline.store.postgres.store import PostgresStore
from pipeline.store.types import type_of

if TYPE_CHECKING:
    from pipeline.broker.connection import Broker
    from pipeline.broker.health.destinations import Destinations
    from pipeline.broker.health.judge import Judge


@dataclass(frozen=True, kw_only=True)
class OutpostMode(Mode):
    is_lax = True
    # Outpost's keys in Redis start with the deployment id.
    fixed_settings = ("deployment_id",)

    outpost: OutpostSettings
    deployment_id: str

    @property
    def store(self) -> Store:
        return tables_at(self.store_url, self.store_ca_file, self.deployment_id)

    @property
    def health_address(self) -> str:
        return self.outpost.health

    def check(self) -> None:
        tables_at(self.store_url, self.store_ca_file, self.deployment_id)

    def open_judge(self, broker: "Broker") -> "Judge":
        from pipeline.outpost.judge import OutpostJudge

        return OutpostJudge(
            broker,
            self.alerts,
            deployment_id=self.deployment_id,
            store=self.store,
            ordered_sinks=self.ordered_sinks,
        )

    def open_destinations(self, broker: "Broker") -> "Destinations":
        from pipeline.outpost.judge import OutpostDestinations

        return OutpostDestinations(broker, self.alerts, self.deployment_id)

    def extra_redis_commands(self, broker: "Broker") -> str:
        from pipeline.outpost.records import OutpostRecords

        return OutpostRecords(broker, self.deployment_id).commands()

    def store_to_copy(self) -> Store:
        """Returns the store at `store.url`, which may be a backup in logmq's own schema."""
        return detect_store(self.store_url, self.store_ca_file, self.deployment_id)

    def normalize_store_url(self, url: str, env: Mapping[str, str]) -> str:
        """Also accepts a PostgreSQL URL in any form that POSTGRES_URL takes."""
        if not url or type_of(url) not in (PostgresStore, None):
            return url
        from pipeline.outpost.postgres_url import for_libpq

        try:
            return for_libpq(url, env)
        except ValueError as error:
            raise SettingsError(str(error)) from None

    def find_config_file(self, env: Mapping[str, str]) -> str | None:
        from pipeline.outpost.variables import Variables

        # The file may have become invalid since the settings were loaded.
        with contextlib.suppress(SettingsError):
            if found := Variables(env, self.outpost.config).file:
                return str(found)
        return None

    def is_config_file_named(self, env: Mapping[str, str]) -> bool:
        return bool(env.get("CONFIG"))

    def variables(self, config_file: str | None) -> dict[str, str]:
        return {OUTPOST_VARIABLE: "true"} | ({"CONFIG": config_file} if config_file else {})

    def agrees_with(self, env: Mapping[str, str]) -> bool:
        return True
